#include "torchtap/callbacks/recorders/parameter_recorder.h"

#include <algorithm>
#include <cmath>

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

void ParameterRecorder::begin_sample() {
  const std::shared_ptr<Sample> into = collector();
  for (const auto& [node, name, parameter] : internal::parameters_in(*chosen())) {
    Watched& watched = watched_.emplace_back(Source{.node = node, .name = name}, parameter);
    if (has_ranks()) sizes_[{node, name}] = parameter.numel();
    if (options().forward()) {
      into->add_summary(watched.source, parameter);
      const Sample::Timing timing(*into);
      watched.before = parameter.detach().clone();
    }
    // The loop may clear `grad()` before the batch ends, so the gradient is taken as it arrives.
    if (options().backward() && parameter.requires_grad()) {
      watched.gradient_hook =
          internal::observe_leaf(parameter, internal::LeafEvent::kArrived,
                                 [into, source = Source{node, Direction::kBackward, 0, 0, name}](
                                     const at::Tensor& grad) { into->add_summary(source, grad); });
    }
  }
}

void ParameterRecorder::end_sample() {
  const std::shared_ptr<Sample> into = collector();
  for (auto& [source, parameter, before, gradient_hook] : std::exchange(watched_, {})) {
    if (!into || !before.defined()) continue;
    const Sample::Timing timing(*into);
    const at::Tensor old = before.to(c10::promoteTypes(before.scalar_type(), at::kFloat));
    source.name += "/update_ratio";
    const at::Tensor change = parameter.detach().sub(old).norm();
    const at::Tensor size = old.norm();
    into->add_scalar(source, change.div(size).masked_fill(size.eq(0), 0));
  }
}

void ParameterRecorder::conclude(Context& /*context*/, Reducer::Share& share) {
  std::erase_if(share.record.scalars, [](const Scalar& ratio) { return ratio.value == 0; });
  if (!has_ranks()) return;
  for (Summary& summary : share.record.summaries) {
    const auto size = sizes_.find({summary.source.node, summary.source.name});
    if (size == sizes_.end() || size->second == 0 || summary.stats.count % size->second != 0)
      continue;
    average_over_replicas(summary, summary.stats.count / size->second);
  }
}

}  // namespace torchtap
