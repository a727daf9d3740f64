#include "torchtap/callbacks/recording/sample.h"

#include <algorithm>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "absl/strings/str_cat.h"
#include "torchtap/callbacks/recording/internal/shared_measurements.h"
#include "torchtap/hooks/call.h"
#include "torchtap/hooks/gradients/observe.h"
#include "torchtap/hooks/intercept/call_state.h"
#include "torchtap/records/stats/collector.h"
#include "torchtap/records/stats/on_device.h"
#include "torchtap/records/stats/summarize.h"

namespace torchtap::internal {
namespace {

constexpr const char* kNoValues = "it gives meta tensors, which have no values.";

// Starts the name of a summary that `measure` has asked for. No user's name starts like that.
constexpr std::string_view kQuestionMark = "\x01";

bool is_on_device(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_cpu() && !tensor.is_meta();
}

// The elements of a nested tensor are taken together.
at::Tensor elements_of(const at::Tensor& tensor) {
  if (!tensor.is_nested()) return tensor;
  std::vector<at::Tensor> parts = tensor.detach().unbind();
  for (at::Tensor& part : parts) part = part.flatten();
  return parts.empty() ? at::empty({0}, tensor.device()) : at::cat(parts);
}

}  // namespace

CallNumber Sample::number(size_t node, Call& call) {
  const std::scoped_lock lock(mutex_);
  const CallNumber number = numbers_[{node, call.op().empty() ? "" : call.path()}].next();
  // Only a backward hook needs it, and those begin before `forward`.
  if (call.frame().backward) call.frame().lasting_state().set_number(this, number.index);
  return number;
}

int32_t Sample::number(size_t node, BackwardCall& call) {
  const std::optional<int64_t> index = call.state().number(this);
  return index ? static_cast<int32_t>(*index) : next_call(node, Direction::kBackward);
}

void Sample::skip(size_t node, const char* reason) {
  const std::scoped_lock lock(mutex_);
  skipped_.emplace(node, reason);
}

std::map<size_t, const char*> Sample::skipped() {
  const std::scoped_lock lock(mutex_);
  return skipped_;
}

// See Note [Which gradients count].
Origin Sample::origin_of(const Source& source) {
  const int pass = source.direction == Direction::kBackward ? current_backward_pass() : -1;
  if (pass >= 0 && pass_returns_gradients()) return {pass};
  saw_backward_ |= pass >= 0;
  return {};
}

int32_t Sample::next_call(size_t node, Direction direction) {
  const std::scoped_lock lock(mutex_);
  return calls_[{node, direction}]++;
}

double Sample::divisor_for(const Source& source, bool is_scaled) const {
  return is_scaled && source.direction == Direction::kBackward ? settings.loss_scale : 1;
}

MeasureOptions Sample::options_for(double divisor) const {
  if (settings.histograms) return {Depth::kHistogram, divisor};
  return {settings.only_counts ? Depth::kCounts : Depth::kStats};
}

void Sample::share_and_keep(Source source, const at::Tensor& tensor, Measurement m,
                            double divisor) {
  if (shared_) shared_->keep(source, tensor, this, m);
  keep(std::move(source), std::move(m), divisor);
}

void Sample::keep(Source source, Measurement m, double divisor) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  const Origin origin = origin_of(source);
  Summary summary = {std::move(source)};
  if (m.here) fill(summary, std::move(*m.here), divisor);
  const size_t index = summaries_.add(std::move(summary), origin, m.here.has_value());
  if (m.on_device) pending_summaries_.push_back({index, divisor, std::move(*m.on_device)});
}

void Sample::fill(Summary& summary, Measured measured, double divisor) const {
  summary.stats = measured.stats;
  if (divisor != 1) summary.stats.divide(divisor);
  if (settings.histograms) summary.histogram = std::move(measured.histogram);
}

void Sample::add_on_host(Source source, const at::Tensor& tensor, double divisor) {
  if (!tensor.defined()) return;
  if (tensor.is_meta()) return skip(source.node, kNoValues);
  const Timing timing(*this);
  const MeasureOptions options = options_for(divisor);
  Measurement m = shared_ ? shared_->find(source, tensor, this) : Measurement();
  const auto take = [&] {
    m = {std::max(options.depth, Depth::kStats), internal::measure(elements_of(tensor), options)};
  };
  if (m.covers(options.depth) || attempt(source.node, take))
    share_and_keep(std::move(source), tensor, std::move(m), divisor);
}

void Sample::add_summary(Source source, const at::Tensor& tensor) {
  if (closed_) return;
  if (is_on_device(tensor)) return add_summaries({{std::move(source), tensor}});
  const double divisor = divisor_for(source, /*is_scaled=*/true);
  add_on_host(std::move(source), tensor, divisor);
}

void Sample::add_summaries(std::vector<std::pair<Source, at::Tensor>> tensors, bool is_scaled) {
  if (closed_ || tensors.empty() || is_capturing()) return;
  const double divisor = divisor_for(tensors[0].first, is_scaled);
  const MeasureOptions options = options_for(divisor);
  std::vector<Measurement> found(tensors.size());
  {
    const Timing timing(*this);
    std::vector<size_t> missing;
    std::vector<at::Tensor> values;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto& [source, tensor] = tensors[i];
      if (!is_on_device(tensor)) continue;
      if (shared_) found[i] = shared_->find(source, tensor, this);
      if (found[i].covers(options.depth)) continue;
      if (attempt(source.node, [&] { values.push_back(elements_of(tensor)); }))
        missing.push_back(i);
    }
    attempt(tensors[missing.empty() ? 0 : missing[0]].first.node, [&] {
      for (size_t i = 0; OnDevice<Measured>& result : measure_on_device(values, options))
        found[missing[i++]] = {options.depth, std::nullopt, std::move(result)};
    });
  }
  for (size_t i = 0; auto& [source, tensor] : tensors) {
    if (!is_on_device(tensor)) {
      add_on_host(std::move(source), tensor, divisor);
    } else if (found[i].covers(options.depth)) {
      share_and_keep(std::move(source), tensor, std::move(found[i]), divisor);
    }
    ++i;
  }
}

Sample::Summarized Sample::summarize(const Source& source, const at::Tensor& tensor) {
  if (tensor.is_meta()) skip(source.node, kNoValues);
  if (tensor.is_meta()) return {};
  const Timing timing(*this);
  Summarized result = {.measurement = {}, .divisor = divisor_for(source, /*is_scaled=*/true)};
  const MeasureOptions options = options_for(result.divisor);
  attempt(source.node, [&] {
    const at::Tensor values = elements_of(tensor);
    if (values.is_cpu()) {
      result.measurement = {options.depth, internal::measure(values, options)};
    } else {
      result.measurement = {options.depth, std::nullopt,
                            measure_on_device({&values, 1}, options)[0]};
    }
  });
  return result;
}

void Sample::add_summary(Source source, Summarized summarized) {
  if (summarized.measurement.covers(Depth::kCounts))
    keep(std::move(source), std::move(summarized.measurement), summarized.divisor);
}

void Sample::measure(std::string_view key, const at::Tensor& tensor,
                     std::function<void(const TensorStats&)> then) {
  Source source = {.name = absl::StrCat(kQuestionMark, key)};
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) return;
    source.output = uses_of_key_[key]++;
    questions_.emplace_back(source, std::move(then));
  }
  add_summary(std::move(source), tensor);
}

void Sample::answer(StepRecord& record) {
  const auto is_answer = [](const Summary& each) {
    return each.source.name.starts_with(kQuestionMark);
  };
  absl::flat_hash_map<std::pair<std::string_view, int32_t>, const TensorStats*> answers;
  for (const Summary& each : record.summaries) {
    if (is_answer(each)) answers[{each.source.name, each.source.output}] = &each.stats;
  }
  for (const auto& [source, then] : std::exchange(questions_, {})) {
    if (const auto found = answers.find({source.name, source.output}); found != answers.end())
      internal::attempt(settings.failures.get(), "all findings", [&] { then(*found->second); });
  }
  if (!answers.empty()) std::erase_if(record.summaries, is_answer);
}

void Sample::add_scalar(Source source, double value) {
  const std::scoped_lock lock(mutex_);
  const Origin origin = origin_of(source);
  if (!closed_) scalars_.add({std::move(source), value}, origin, true);
}

void Sample::add_scalar(Source source, const at::Tensor& value) {
  TORCH_CHECK(value.defined() && value.numel() == 1, "The value recorded as '", source.name,
              "' must be a tensor of one element. Reduce it first.");
  if (value.is_meta()) return skip(source.node, kNoValues);
  if (value.is_cpu()) return add_scalar(std::move(source), value.item<double>());
  if (!is_capturing()) add_scalar(std::move(source), value_of(value));
}

void Sample::add_scalar(Source source, OnDevice<double> value) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  const Origin origin = origin_of(source);
  pending_scalars_.emplace_back(scalars_.add({std::move(source)}, origin, false), std::move(value));
}

bool Sample::empty() {
  const std::scoped_lock lock(mutex_);
  return summaries_.empty() && scalars_.empty();
}

void Sample::on_gradient(const at::Tensor& tensor,
                         std::function<void(Sample&, const at::Tensor&)> observer) {
  std::shared_ptr<void> handle = observe_gradient(
      tensor,
      [weak = weak_from_this(), observer = std::move(observer)](const at::Tensor& gradient) {
        if (const std::shared_ptr<Sample> self = weak.lock()) observer(*self, gradient);
      });
  const std::scoped_lock lock(mutex_);
  if (handle && !closed_) observers_.push_back(std::move(handle));
}

void Sample::close(Collector& collector) {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  observers_.clear();
  for (const auto& [index, divisor, result] : std::exchange(pending_summaries_, {})) {
    collector.add(result, [this, index, divisor](Measured measured) {
      fill(summaries_[index], std::move(measured), divisor);
    });
  }
  for (const auto& [index, result] : std::exchange(pending_scalars_, {}))
    collector.add(result, [this, index](double value) { scalars_[index].value = value; });
}

StepRecord Sample::take() {
  const std::scoped_lock lock(mutex_);
  return {.step = settings.step,
          .phase = settings.phase,
          .summaries = summaries_.take(saw_backward_),
          .scalars = scalars_.take(saw_backward_)};
}

}  // namespace torchtap::internal
