// Passes the gradients of some tensors through a function. Aliasing stays as it was, and a tap
// survives later in-place changes, also of views.

#ifndef TORCHTAP_HOOKS_GRADIENTS_GRADIENT_TAP_H_
#define TORCHTAP_HOOKS_GRADIENTS_GRADIENT_TAP_H_

#include <cstdint>
#include <limits>
#include <memory>

#include <ATen/core/Tensor.h>

#include "absl/functional/any_invocable.h"
#include "absl/types/span.h"

namespace torch::autograd {
struct Node;
}  // namespace torch::autograd

namespace torchtap::internal {

// Gets one gradient for each tapped tensor, and may replace them.
using GradientFunction = absl::AnyInvocable<void(absl::Span<at::Tensor>)>;

inline bool needs_gradient(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad();
}

// Refers weakly to the node that join_gradients made.
struct GradientTap {
  // During a backward pass: whether that pass runs the node.
  bool will_run() const;

  std::weak_ptr<torch::autograd::Node*> node;
};

// Replaces the tensors with aliases, whose gradients meet in one new node that calls `function`.
// So it sees only what flows through the aliases. Precondition: each tensor needs a gradient.
GradientTap join_gradients(absl::Span<at::Tensor* const> tensors, GradientFunction function);

inline constexpr uint64_t kNoOwnNodes = std::numeric_limits<uint64_t>::max();

// The same, except that `function` is not called when every gradient is undefined, and that a
// lone tensor whose node this thread made since `first_node` is tapped at that node, unreplaced.
void tap_gradients(absl::Span<at::Tensor* const> tensors, uint64_t first_node,
                   GradientFunction function);

// Tells concurrent and nested backward passes apart.
int current_backward_pass();

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_GRADIENTS_GRADIENT_TAP_H_
