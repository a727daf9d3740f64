// Replaces a parameter by a function of other tensors.

#ifndef TORCHTAP_MODULES_INTERNAL_COMPUTED_TENSOR_H_
#define TORCHTAP_MODULES_INTERNAL_COMPUTED_TENSOR_H_

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

struct Recipe {
  std::string kind;  // For messages, and for telling what is being removed.
  std::vector<std::pair<std::string, at::Tensor>> parameters;
  std::vector<std::pair<std::string, at::Tensor>> buffers;
  // Gets the parameters and then the buffers, as the module holds them now. It may update the
  // buffers if `training` is set.
  std::function<at::Tensor(const std::vector<at::Tensor>& sources, bool training)> compute;
};

class ComputedTensorHandle {
 public:
  ComputedTensorHandle(Module& module, std::string name, std::string kind);

  // Makes the computed tensor a parameter again. Throws if that has been done, or if the module
  // has died.
  void remove() const;

 private:
  Module* module_;
  std::weak_ptr<Module> owner_;
  bool owned_;
  std::string name_;
  std::string kind_;
};

// Throws unless `name` is a defined floating-point parameter of the module's own.
at::Tensor parameter_to_replace(Module& module, const std::string& name, const std::string& kind);

// Throws, and changes nothing, if the member could not be kept up to date.
ComputedTensorHandle compute_from(Module& module, const std::string& name, Recipe recipe);

}  // namespace torchtap::internal

#endif  // TORCHTAP_MODULES_INTERNAL_COMPUTED_TENSOR_H_
