// Tensors by name, and the options for putting them into a model.

#ifndef TORCHTAP_ACCESSOR_TENSOR_MAP_H_
#define TORCHTAP_ACCESSOR_TENSOR_MAP_H_

#include <concepts>
#include <initializer_list>
#include <ranges>
#include <string>
#include <utility>

#include <ATen/core/Tensor.h>
#include <torch/arg.h>
#include <torch/ordered_dict.h>

namespace torchtap {

// An ordered dictionary that converts from a braced list, from `named_parameters()`, and from any
// range of name-tensor pairs, such as a std::map. A repeated name throws.
class TensorMap : public torch::OrderedDict<std::string, at::Tensor> {
 public:
  // NOLINTBEGIN(google-explicit-constructor): converting is this class's purpose.
  TensorMap() : OrderedDict("Tensor") {}
  TensorMap(OrderedDict tensors) : OrderedDict(std::move(tensors)) {}
  TensorMap(std::initializer_list<std::pair<std::string, at::Tensor>> tensors) : TensorMap() {
    for (const auto& [name, tensor] : tensors) insert(name, tensor);
  }
  template <std::ranges::range Pairs>
    requires std::convertible_to<std::ranges::range_value_t<Pairs>,
                                 std::pair<std::string, at::Tensor>>
  TensorMap(const Pairs& tensors) : TensorMap() {
    for (const auto& [name, tensor] : tensors) insert(name, tensor);
  }
  // NOLINTEND(google-explicit-constructor)
};

struct SwapOptions {
  // A name that the module lacks is registered: as a parameter if its tensor requires a gradient,
  // and otherwise as a buffer.
  TORCH_ARG(bool, allow_missing) = false;
  // The shape or dtype may differ from the original's.
  TORCH_ARG(bool, allow_mismatch) = false;
  // Every place in the model that holds the original gets the substitute.
  TORCH_ARG(bool, tie_weights) = true;
};

}  // namespace torchtap

#endif  // TORCHTAP_ACCESSOR_TENSOR_MAP_H_
