#include "torchtap/callbacks/recorders/parameter_recorder.h"

#include <algorithm>

#include "torchtap/callbacks/recorders/parameters.h"
#include "torchtap/callbacks/run_record/collector.h"
#include "torchtap/hooks/gradients/gradient_tap.h"

namespace torchtap {

Selection ParameterRecorder::choose(const Selection& selected) {
  TORCH_CHECK(!has_ranks(), "A ParameterRecorder is not merged across ranks, which hold copies of ",
              "the same weights. Add it on one rank.");
  Selection holders =
      selected.allow_empty().where([](const std::string&, torch::nn::Module& module) {
        return std::ranges::any_of(internal::parameters_of(module),
                                   [](auto& item) { return item->defined(); });
      });
  TORCH_CHECK(!holders.empty(), "None of the selected modules has parameters of its own. ",
              "To reach the layers inside a block, select them: \"#block *\".");
  return holders;
}

void ParameterRecorder::begin_sample() {
  const std::shared_ptr<internal::Collector> into = collector();
  for (const auto& [node, name, parameter] : internal::parameters_in(*chosen())) {
    Watched& watched = watched_.emplace_back(Source{.node = node, .name = name}, parameter);
    if (options().forward()) {
      into->add_summary(watched.source, parameter);
      const internal::Collector::Timing timing(*into);
      watched.before = parameter.detach().clone();
    }
    // The loop may clear `grad()` before the batch ends, so the gradient is taken as it arrives.
    if (options().backward() && parameter.requires_grad()) {
      watched.gradient_hook = internal::add_gradient_observer(
          parameter, [into, source = Source{node, Direction::kBackward, 0, 0, name}](
                         const at::Tensor& grad) { into->add_summary(source, grad); });
    }
  }
}

void ParameterRecorder::end_sample() {
  const std::shared_ptr<internal::Collector> into = collector();
  for (auto& [source, parameter, before, gradient_hook] : std::exchange(watched_, {})) {
    if (gradient_hook != nullptr) internal::remove_gradient_observer(parameter, gradient_hook);
    if (!into || !before.defined()) continue;
    const internal::Collector::Timing timing(*into);
    const at::Tensor old = before.to(c10::promoteTypes(before.scalar_type(), at::kFloat));
    source.name += "/update_ratio";
    const at::Tensor change = parameter.detach().sub(old).norm();
    const at::Tensor size = old.norm();
    into->add_scalar(source, change.div(size).masked_fill(size.eq(0), 0));
  }
}

void ParameterRecorder::conclude(Context& /*context*/, Reducer::Share& share) {
  std::erase_if(share.record.scalars, [](const Scalar& ratio) { return ratio.value == 0; });
}

}  // namespace torchtap
