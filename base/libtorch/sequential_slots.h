// Reaches inside the slots of a Sequential. See Reliance::kSequentialSlots.

#ifndef TORCHTAP_BASE_LIBTORCH_SEQUENTIAL_SLOTS_H_
#define TORCHTAP_BASE_LIBTORCH_SEQUENTIAL_SLOTS_H_

#include <memory>

#include <torch/nn/modules/container/any.h>

namespace torchtap::internal {

using Slot = std::unique_ptr<torch::nn::AnyModulePlaceholder>;

Slot& content_of(const torch::nn::AnyModule& slot);

// AnyModule::get<T>() casts a slot to LibTorch's holder and reads the shared_ptr that follows the
// base, so whatever takes a holder's place must begin the same way.
struct HolderLayout : torch::nn::AnyModulePlaceholder {
  using AnyModulePlaceholder::AnyModulePlaceholder;
  std::shared_ptr<void> module;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_LIBTORCH_SEQUENTIAL_SLOTS_H_
