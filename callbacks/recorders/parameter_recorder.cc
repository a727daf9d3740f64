#include "torchtap/callbacks/recorders/parameter_recorder.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <ranges>

#include "torchtap/base/libtorch/backward_pass.h"
#include "torchtap/base/libtorch/leaf_observers.h"
#include "torchtap/callbacks/recorders/parameters.h"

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

// The loop may clear `grad()` before the batch ends, so gradients are added up as they arrive. See
// Note [Which gradients count].
class ParameterRecorder::Gradient {
 public:
  void add(const at::Tensor& arrived) {
    // A copy, since autograd may make the tensor itself `grad()`.
    const std::scoped_lock lock(mutex_);
    if (internal::pass_returns_gradients()) {
      returned_ = arrived.detach().clone();
    } else if (!sum_.defined()) {
      sum_ = arrived.detach().clone();
    } else {
      sum_ =
          sum_.layout() == at::kStrided ? sum_.add(arrived.detach()) : arrived.detach().add(sum_);
    }
  }

  at::Tensor get(bool from_backward) {
    const std::scoped_lock lock(mutex_);
    return from_backward ? sum_ : returned_;
  }

 private:
  std::mutex mutex_;
  at::Tensor sum_, returned_;
};

void ParameterRecorder::begin_sample() {
  const std::shared_ptr<Sample> into = collector();
  watched_.clear();
  awaits_step_ = false;
  is_sampled_ = true;
  sampled_step_ = into->settings.step;
  std::vector<std::pair<Source, at::Tensor>> values;
  for (const auto& [node, name, parameter] : internal::parameters_in(*chosen())) {
    Watched& watched = watched_.emplace_back(Source{.node = node, .name = name}, parameter);
    if (has_ranks()) sizes_[{node, name}] = parameter.numel();
    if (options().forward()) {
      values.emplace_back(watched.source, parameter);
      const Sample::Timing timing(*into);
      if (!parameter.is_quantized()) watched.before = parameter.detach().clone();
    }
    if (!options().backward() || !parameter.requires_grad()) continue;
    watched.gradient = std::make_shared<Gradient>();
    watched.observer =
        internal::observe_leaf(parameter, internal::LeafEvent::kArrived,
                               [into, gradient = watched.gradient](const at::Tensor& arrived) {
                                 const Sample::Timing timing(*into);
                                 gradient->add(arrived);
                               });
  }
  into->add_summaries(std::move(values));
}

void ParameterRecorder::add_ratios(Sample& into) const {
  for (const auto& [source, parameter, before, gradient, observer] : watched_) {
    if (!before.defined()) continue;
    const Sample::Timing timing(into);
    const at::Tensor old = before.to(c10::promoteTypes(before.scalar_type(), at::kFloat));
    const at::Tensor change = parameter.detach().sub(old).norm();
    const at::Tensor size = old.norm();
    into.add_scalar({.node = source.node, .name = source.name + "/update_ratio"},
                    change.div(size).masked_fill(size.eq(0), 0));
  }
}

void ParameterRecorder::end_sample() {
  const std::shared_ptr<Sample> into = collector();
  const bool saw_backward = std::ranges::any_of(watched_, [](const Watched& each) {
    return each.gradient && each.gradient->get(true).defined();
  });
  awaits_step_ = false;
  std::vector<std::pair<Source, at::Tensor>> gradients;
  // From the last layer to the first, as backward goes.
  for (Watched& each : watched_ | std::views::reverse) {
    each.observer = nullptr;
    const std::shared_ptr<Gradient> gradient = std::move(each.gradient);
    if (!gradient || !into) continue;
    gradients.emplace_back(Source{each.source.node, Direction::kBackward, 0, 0, each.source.name},
                           gradient->get(saw_backward));
    if (awaits_step_ || !each.before.defined() || !each.parameter.grad().defined()) continue;
    awaits_step_ = true;
    witness_ = &each - watched_.data();
    witness_gradient_ = each.parameter.grad().getIntrusivePtr();
  }
  const internal::StepAccount& account = context().account();
  awaits_step_ &= !(account.sees_steps() && account.has_stepped());
  if (!into) return;
  into->add_summaries(std::move(gradients));
  add_ratios(*into);
}

// See Note [The account of a step]. Where the loop steps by itself, one parameter tells. On a
// device its values cannot be read without a wait, but a step is followed by a new `grad()`.
bool ParameterRecorder::has_step_come(const Context& context) const {
  if (context.account().sees_steps()) return context.account().has_stepped();
  const Watched& witness = watched_[witness_];
  if (witness.parameter.is_cpu() && witness.parameter.layout() == at::kStrided)
    return !witness.parameter.detach().equal(witness.before);
  return witness_gradient_.expired() ||
         witness.parameter.grad().unsafeGetTensorImpl() != witness_gradient_._unsafe_get_target();
}

void ParameterRecorder::end_batch(Context& context) {
  const bool was_sampled = std::exchange(is_sampled_, false);
  commit(context);
  if (!was_sampled && awaits_step_ && context.phase() == Phase::kTrain && has_step_come(context)) {
    sample_again(context, Extra::kLocal);  // The ranks' parameters are the same.
    commit(context);
  }
  if (!awaits_step_) watched_.clear();
}

std::vector<Finding> ParameterRecorder::detach(Context& /*context*/) {
  watched_.clear();
  awaits_step_ = false;
  return {};
}

void ParameterRecorder::conclude(Context& /*context*/, Reducer::Share& share) {
  std::erase_if(share.record.scalars, [](const Scalar& ratio) { return ratio.value == 0; });
  // A second look may have been taken before the first had come back from a device.
  if (share.record.summaries.empty() && has_ratios_) share.record.scalars.clear();
  has_ratios_ = !share.record.scalars.empty();
  if (has_ratios_ && share.record.step >= sampled_step_) awaits_step_ = false;
  if (!has_ranks()) return;
  for (Summary& summary : share.record.summaries) {
    const auto size = sizes_.find({summary.source.node, summary.source.name});
    if (size == sizes_.end() || size->second == 0 || summary.stats.count % size->second != 0)
      continue;
    average_over_replicas(summary, summary.stats.count / size->second);
  }
}

}  // namespace torchtap
