#include "torchtap/callbacks/recorders/parameter_recorder.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <ranges>

#include "torchtap/base/first_error.h"
#include "torchtap/base/libtorch/backward_pass.h"
#include "torchtap/base/libtorch/gradient_observers.h"
#include "torchtap/callbacks/recorders/parameters.h"
#include "torchtap/hooks/intercept/operator_interceptor.h"
#include "torchtap/records/stats/subset.h"

namespace torchtap {
namespace {

// Ranks pool their values as parts of one batch, but a parameter's are copies. This gives the
// summary the size of one copy again. Counts round up, so that a NaN on one rank still shows.
void average_over_replicas(Summary& summary, int64_t replicas) {
  if (replicas <= 1) return;
  TensorStats& stats = summary.stats;
  const auto divide = [&](int64_t& count) { count = (count + replicas - 1) / replicas; };
  const auto pooled = static_cast<double>(stats.finite());
  for (int64_t* count : {&stats.count, &stats.zeros, &stats.nans, &stats.infs}) divide(*count);
  const double each = pooled / static_cast<double>(replicas);
  stats.std = each > 1
                  ? stats.std * std::sqrt((pooled - 1) / (pooled - static_cast<double>(replicas)))
                  : TensorStats::kUndefined;
  stats.l2 /= std::sqrt(replicas);
  if (!summary.histogram) return;
  divide(summary.histogram->half_overflows);
  for (Histogram::Bin& bin : summary.histogram->bins) divide(bin.count);
}

absl::flat_hash_set<const c10::TensorImpl*> addresses_of(const std::vector<at::Tensor>& tensors) {
  absl::flat_hash_set<const c10::TensorImpl*> addresses(tensors.size());
  for (const at::Tensor& tensor : tensors) addresses.insert(tensor.unsafeGetTensorImpl());
  return addresses;
}

// The update ratio is taken over so many elements of each parameter, which are copied until the
// step. That makes about 4 MB in all.
int64_t elements_for_ratio(int64_t parameters) {
  return std::clamp<int64_t>((1 << 20) / std::max<int64_t>(parameters, 1), 256, 1 << 16);
}

Source gradient_source(Source of_values) {
  of_values.direction = Direction::kBackward;
  return of_values;
}

}  // namespace

Selection ParameterRecorder::choose(const Selection& selected) {
  Selection holders =
      selected.allow_empty().where([](const std::string&, torch::nn::Module& module) {
        return std::ranges::any_of(internal::parameters_of(module),
                                   [](auto& item) { return item->defined(); });
      });
  TORCH_CHECK(!holders.empty() || selected.allows_empty(),
              "None of the selected modules has parameters of its own. ",
              "To reach the layers inside a block, select them: \"#block *\".");
  return holders;
}

// What autograd's threads have seen of one parameter's gradient. See Note [Which gradients count].
class ParameterRecorder::Gradient {
 public:
  struct Seen {
    bool is_accumulated = false;
    // Both as backward left it.
    internal::GradientVersion version;
    Sample::Summarized accumulated;
    Sample::Summarized returned;  // By `autograd::grad`.
  };

  void on_accumulated(const at::Tensor& gradient, Sample::Summarized summary) {
    const std::scoped_lock lock(mutex_);
    seen_.is_accumulated = true;
    seen_.version = internal::GradientVersion(gradient);
    seen_.accumulated = std::move(summary);
  }
  void on_returned(Sample::Summarized summary) {
    const std::scoped_lock lock(mutex_);
    seen_.returned = std::move(summary);
  }
  Seen seen() {
    const std::scoped_lock lock(mutex_);
    return seen_;
  }

 private:
  std::mutex mutex_;
  Seen seen_;
};

void ParameterRecorder::observe_gradient(Tracked& tracked) {
  // Unless `before_step` is sure to come, the loop may clear the gradient before it is read.
  const bool reads_now =
      options().backward() && !(context().account().sees_steps() &&
                                known_to_step_.contains(tracked.parameter.unsafeGetTensorImpl()));
  const auto gradient = tracked.gradient = std::make_shared<Gradient>();
  const std::shared_ptr<Sample> into = sampling_.sample();
  const Source source = gradient_source(tracked.source);
  tracked.observers.push_back(internal::observe_leaf(
      tracked.parameter, internal::LeafEvent::kAccumulated, [=](const at::Tensor& sum) {
        into->attempt(source.node, [&] {
          gradient->on_accumulated(sum,
                                   reads_now ? into->summarize(source, sum) : Sample::Summarized());
        });
      }));
  if (!options().backward()) return;
  tracked.observers.push_back(internal::observe_leaf(
      tracked.parameter, internal::LeafEvent::kArrived, [=](const at::Tensor& arrived) {
        if (internal::pass_returns_gradients())
          gradient->on_returned(into->summarize(source, arrived));
      }));
}

at::Tensor ParameterRecorder::part_for_ratio(const at::Tensor& parameter) const {
  const bool is_whole = parameter.numel() <= elements_for_ratio_ ||
                        parameter.layout() != at::kStrided || parameter.is_nested();
  return is_whole ? parameter.detach() : internal::flat_subset_of(parameter, elements_for_ratio_);
}

void ParameterRecorder::begin_sample() {
  Sample& into = *sampling_.sample();
  tracked_.clear();
  if (context().account().averages() && known_to_step_.empty())
    known_to_step_ = addresses_of(context().parameters());
  std::vector<std::pair<Source, at::Tensor>> values;
  const std::vector<internal::OwnedParameter> parameters = internal::parameters_in(*chosen());
  elements_for_ratio_ = elements_for_ratio(std::ssize(parameters));
  for (const auto& [node, name, parameter] : parameters) {
    const Source source = {.node = node, .name = name};
    if (sampling_.has_ranks()) sizes_[{node, name}] = parameter.numel();
    if (options().forward()) values.emplace_back(source, parameter);
    if (!parameter.requires_grad()) continue;
    Tracked& tracked = tracked_.emplace_back(source, parameter);
    into.attempt(node, [&] {
      observe_gradient(tracked);
      tracked.shape = parameter.sizes().vec();
      if (options().forward()) tracked.before = part_for_ratio(parameter).clone();
    });
  }
  into.add_summaries(std::move(values));
}

Recorder::Sample& ParameterRecorder::current_sample() {
  if (sampling_.sample()) return *sampling_.sample();
  if (!follow_up_) follow_up_ = sampling_.new_follow_up();
  return *follow_up_;
}

void ParameterRecorder::add_step_gradients(const Context& context, bool is_late) {
  if (tracked_.empty() || !options().backward()) return;
  const internal::VisibleInterceptors hidden(nullptr);
  const TensorSet stepping = addresses_of(context.parameters());
  std::vector<std::pair<Source, at::Tensor>> scaled;
  std::vector<std::pair<Source, at::Tensor>> unscaled;
  // From the last layer to the first, as backward goes.
  for (Tracked& each : tracked_ | std::views::reverse) {
    if (each.has_step_gradient || !stepping.contains(each.parameter.unsafeGetTensorImpl()))
      continue;
    const Gradient::Seen seen = each.gradient->seen();
    const at::Tensor& gradient = each.parameter.grad();
    if (!seen.is_accumulated || (!is_late && !gradient.defined())) continue;
    each.has_step_gradient = true;
    if (is_late) {
      current_sample().add_summary(gradient_source(each.source), seen.accumulated);
      continue;
    }
    // A loop that has changed a gradient since backward has also undone the loss scale.
    const bool is_scaled = internal::GradientVersion(gradient) == seen.version;
    (is_scaled ? scaled : unscaled).emplace_back(gradient_source(each.source), gradient);
  }
  if (!scaled.empty()) current_sample().add_summaries(std::move(scaled));
  if (!unscaled.empty()) current_sample().add_summaries(std::move(unscaled), /*is_scaled=*/false);
}

void ParameterRecorder::before_step(Context& context) { add_step_gradients(context, false); }

// A step with a closure, as LBFGS takes it, begins with the closure's first gradients.
void ParameterRecorder::after_backward(Context& context) {
  if (context.is_stepping()) add_step_gradients(context, false);
}

void ParameterRecorder::after_step(Context& context) {
  if (tracked_.empty()) return;
  add_step_gradients(context, /*is_late=*/context.account().was_step_late());
  const TensorSet stepped = addresses_of(context.parameters());
  known_to_step_.insert(stepped.begin(), stepped.end());
  for (Tracked& each : tracked_)
    each.has_stepped |= stepped.contains(each.parameter.unsafeGetTensorImpl());
  if (!context.in_batch()) end_batch(context);
}

void ParameterRecorder::add_ratios() {
  for (const Tracked& each : tracked_) {
    if (!each.has_stepped || !each.before.defined() || each.parameter.sizes() != each.shape)
      continue;
    Sample& into = current_sample();
    const Sample::Timing timing(into);
    into.attempt(each.source.node, [&] {
      const at::Tensor old =
          each.before.element_size() < 4 ? each.before.to(at::kFloat) : each.before;
      const at::Tensor change = part_for_ratio(each.parameter).to(old.options()).sub(old).norm();
      const at::Tensor size = old.norm();
      into.add_scalar({.node = each.source.node, .name = each.source.name + "/update_ratio"},
                      change.div(size).masked_fill(size.eq(0), 0));
    });
  }
}

// Adds the gradients that no step can be counted on to bring.
void ParameterRecorder::end_sample() {
  const bool has_backward = std::ranges::any_of(
      tracked_, [](const Tracked& each) { return each.gradient->seen().is_accumulated; });
  for (const Tracked& each : tracked_ | std::views::reverse) {
    const bool awaits_step =
        has_backward && known_to_step_.contains(each.parameter.unsafeGetTensorImpl());
    if (each.has_step_gradient || awaits_step) continue;
    const Gradient::Seen seen = each.gradient->seen();
    sampling_.sample()->add_summary(gradient_source(each.source),
                                    has_backward ? seen.accumulated : seen.returned);
  }
}

void ParameterRecorder::end_batch(Context& context) {
  if (tracked_.empty() && !follow_up_) return Recorder::end_batch(context);
  const internal::VisibleInterceptors hidden(nullptr);
  internal::FirstError error;
  if (context.is_withdrawn()) tracked_.clear();
  error.attempt([this] { add_ratios(); });
  error.attempt([&] { Recorder::end_batch(context); });
  if (follow_up_) sampling_.submit_follow_up(std::exchange(follow_up_, nullptr), conclusion());
  // A parameter that the sampled batch gave no gradient has no step to wait for.
  std::erase_if(tracked_, [](const Tracked& each) {
    return each.has_stepped || each.has_step_gradient || !each.gradient->seen().is_accumulated;
  });
  error.rethrow();
}

std::vector<Finding> ParameterRecorder::detach(Context& /*context*/) {
  tracked_.clear();
  known_to_step_.clear();
  follow_up_ = nullptr;
  return {};
}

void ParameterRecorder::conclude(Context& /*context*/, Reducer::Share& share) {
  std::erase_if(share.record.scalars, [](const Scalar& ratio) { return ratio.value == 0; });
  if (!sampling_.has_ranks()) return;
  for (Summary& summary : share.record.summaries) {
    const auto size = sizes_.find({summary.source.node, summary.source.name});
    if (size == sizes_.end() || size->second == 0 || summary.stats.count % size->second != 0)
      continue;
    average_over_replicas(summary, summary.stats.count / size->second);
  }
}

}  // namespace torchtap
