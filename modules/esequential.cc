#include "torchtap/modules/esequential.h"

namespace torchtap::internal {

void Steps::adopt(Module& self, std::vector<Step> steps) {
  children_of(self).clear();
  for (size_t i = 0; i < steps.size(); ++i) {
    self.register_module(steps[i].name.empty() ? std::to_string(i) : steps[i].name,
                         steps[i].slot.ptr());
  }
  steps_ = std::move(steps);
}

std::vector<Step> Steps::cloned_steps(const std::optional<torch::Device>& device) const {
  std::vector<Step> steps = steps_;
  for (Step& step : steps) step.slot = step.slot.clone(device);
  return steps;
}

AnyValue Steps::run(const Module& self, AnyValue value) {
  const ChildDict& children = children_of(self);
  for (size_t i = 0; i < steps_.size(); ++i) {
    TORCH_CHECK(i < children.size() && *children[i] == steps_[i].slot.ptr(), "Child ", i,
                " of an ESequential was replaced or unregistered, but would still be called. Use "
                "swap_submodule.");
    value = steps_[i].feed(steps_[i].slot, std::move(value));
  }
  return value;
}

}  // namespace torchtap::internal
