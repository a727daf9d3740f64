// The one line that lets the accessor rebind the tensors of a module of your own.
//
//   struct ScaleImpl : torch::nn::Module {
//     ScaleImpl() { gain = register_parameter("gain", torch::ones(4)); }
//     torch::Tensor gain;
//     TORCHTAP_MEMBERS(gain);
//   };
//
// List every member that holds a registered tensor. A member may be private, and may be a vector,
// map or other holder that "hooks/tensor_fields.h" describes. It goes with the registered tensor of
// its own name (trailing underscores aside), or else with the one that it holds. Subclasses inherit
// the declaration and may add their own.

#ifndef TORCHTAP_ACCESSOR_MEMBERS_H_
#define TORCHTAP_ACCESSOR_MEMBERS_H_

#include <torch/nn/module.h>

#include "torchtap/accessor/machinery/handles.h"

#define TORCHTAP_MEMBERS(...) \
  TORCHTAP_DECLARE(::torchtap::internal::Handles, torchtap_list_members, __VA_ARGS__)

#endif  // TORCHTAP_ACCESSOR_MEMBERS_H_
