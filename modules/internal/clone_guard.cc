// Refuses to clone a normalized module, with a message that says why.
//
// `clone` is a template, and would fail later with an error that blames `reset()`. It copies the
// module, note and all, clears the copy's parameters and registers them again. That last step is
// exported, so it is interposed. See Reliance::kCloneRegistersAgain.

#include <string>
#include <utility>

#include <torch/nn/module.h>

#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/hooks/intercept/interpose.h"

at::Tensor& torch::nn::Module::register_parameter(std::string name, Tensor tensor,
                                                  bool requires_grad) {
  namespace internal = torchtap::internal;
  using Original = Tensor& (*)(Module*, std::string, Tensor, bool);
  static const auto original = reinterpret_cast<Original>(
      internal::find_original(internal::address_of(&Module::register_parameter)));
  TORCH_CHECK(!parameters_.is_empty() || !internal::has_parameter_note(*this), "Cannot clone a ",
              internal::class_name(typeid(*this)),
              " that has weight_norm or spectral_norm. Remove the normalization first. Or build "
              "and normalize another model, and load this one's checkpoint into it.");
  return original(this, std::move(name), std::move(tensor), requires_grad);
}
