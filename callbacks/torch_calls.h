// The few calls into LibTorch's modules and optimizers, whose headers are slow to compile.

#ifndef TORCHTAP_CALLBACKS_TORCH_CALLS_H_
#define TORCHTAP_CALLBACKS_TORCH_CALLS_H_

#include "absl/functional/function_ref.h"
#include "torchtap/callbacks/context.h"

namespace torchtap::internal {

void clear_gradients(torch::nn::Module& model);
void clear_gradients(torch::optim::Optimizer& optimizer);
void divide_gradients(torch::optim::Optimizer& optimizer, double divisor);
void take_step(torch::optim::Optimizer& optimizer);

// Runs `action` in eval mode without gradients, then gives each module its own mode back.
void evaluate(torch::nn::Module& model, absl::FunctionRef<void()> action);

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_TORCH_CALLS_H_
