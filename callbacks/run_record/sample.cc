#include "torchtap/callbacks/run_record/sample.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "torchtap/callbacks/run_record/collector.h"
#include "torchtap/callbacks/run_record/measurements.h"
#include "torchtap/hooks/call.h"
#include "torchtap/hooks/intercept/call_state.h"
#include "torchtap/records/stats/on_device.h"

namespace torchtap::internal {
namespace {

constexpr const char* kNoValues = "it gives meta tensors, which have no values.";

at::Tensor elements_of(const at::Tensor& nested) {
  std::vector<at::Tensor> parts = nested.detach().unbind();
  for (at::Tensor& part : parts) part = part.flatten();
  return parts.empty() ? at::empty({0}, nested.device()) : at::cat(parts);
}

// Takes the parts that are wanted and missing.
void complete(Measurement& m, const at::Tensor& tensor, bool on_device, bool histogram,
              double scale) {
  // A complex activation is watched through its magnitude.
  const at::Tensor plain = tensor.is_nested() ? elements_of(tensor) : tensor;
  const at::Tensor real = plain.is_complex() ? plain.detach().abs() : plain;
  if (!m.stats && !m.stats_result.defined()) {
    if (on_device) {
      m.stats_result = summarize_on_device(real);
    } else {
      m.stats = summarize(real);
    }
  }
  if (!histogram || m.histogram || m.histogram_result.defined()) return;
  const at::ScalarType wide = real.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  const at::Tensor binned =
      scale == 1
          ? real
          : (real.is_mkldnn() ? real.detach().to_dense() : real.detach()).to(wide).div(scale);
  if (on_device) {
    m.histogram_result = histogram_on_device(binned);
  } else {
    m.histogram = make_histogram(binned);
  }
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

void Sample::add_summary(Source source, const at::Tensor& tensor) {
  if (closed_ || !tensor.defined()) return;
  if (tensor.is_meta()) return skip(source.node, kNoValues);
  const Timing timing(*this);
  Measurement m = shared_ ? shared_->find(source, tensor, this) : Measurement();
  complete(m, tensor, on_device(tensor), settings.histograms,
           source.direction == Direction::kBackward ? settings.loss_scale : 1);
  if (shared_) shared_->keep(source, tensor, this, m);

  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  const Origin origin = origin_of(source);
  const size_t index = summaries_.add({std::move(source), m.stats.value_or(TensorStats()),
                                       settings.histograms ? std::move(m.histogram) : std::nullopt},
                                      origin, m.stats.has_value());
  if (m.stats_result.defined()) pending_.push_back({Pending::kStats, index, m.stats_result});
  if (settings.histograms && m.histogram_result.defined())
    pending_.push_back({Pending::kHistogram, index, m.histogram_result});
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
  if (!on_device(value)) return add_scalar(std::move(source), value.item<double>());
  at::Tensor result = copy_of_scalar(value);
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  const Origin origin = origin_of(source);
  pending_.push_back(
      {Pending::kScalar, scalars_.add({std::move(source)}, origin, false), std::move(result)});
}

bool Sample::empty() {
  const std::scoped_lock lock(mutex_);
  return summaries_.empty() && scalars_.empty();
}

bool Sample::is_on_device() {
  const std::scoped_lock lock(mutex_);
  return !pending_.empty();
}

void Sample::close(Collector& collector) {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (Pending& each : std::exchange(pending_, {})) {
    collector.add(std::move(each.result),
                  [this, kind = each.kind, index = each.index](const double* data) {
                    if (kind == Pending::kStats) summaries_[index].stats = read_stats(data);
                    if (kind == Pending::kHistogram)
                      summaries_[index].histogram = read_histogram(data);
                    if (kind == Pending::kScalar) scalars_[index].value = *data;
                  });
  }
}

StepRecord Sample::take() {
  const std::scoped_lock lock(mutex_);
  StepRecord record = {.step = settings.step,
                       .phase = settings.phase,
                       .summaries = summaries_.take(saw_backward_),
                       .scalars = scalars_.take(saw_backward_)};
  for (Summary& summary : record.summaries) {
    if (summary.source.direction == Direction::kBackward && settings.loss_scale != 1)
      summary.stats.divide(settings.loss_scale);
  }
  return record;
}

}  // namespace torchtap::internal
