#include "torchtap/callbacks/torch_calls.h"

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include "torchtap/tree/eval_scope.h"

namespace torchtap::internal {

void clear_gradients(torch::nn::Module& model) { model.zero_grad(); }
void clear_gradients(torch::optim::Optimizer& optimizer) { optimizer.zero_grad(); }
void take_step(torch::optim::Optimizer& optimizer) { optimizer.step(); }

void divide_gradients(torch::optim::Optimizer& optimizer, double divisor) {
  const at::NoGradGuard no_grad;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      if (parameter.grad().defined()) parameter.grad().div_(divisor);
    }
  }
}

void evaluate(torch::nn::Module& model, absl::FunctionRef<void()> action) {
  const EvalScope scope(model);
  action();
}

}  // namespace torchtap::internal
