// Guided backpropagation: going backward, each ReLU lets only positive gradients through, and only
// where its own call was active. One ReLU serves both layers here, so the hook needs each call's
// own activation.

#include <iostream>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/linear.h>

#include "torchtap/hooks/hooks.h"

namespace tt = torchtap;

int main() {
  torch::manual_seed(0);
  torch::nn::Linear first(8, 16);
  torch::nn::Linear second(16, 16);
  torch::nn::Linear head(16, 1);
  torch::nn::ReLU relu;

  const tt::HookHandle guide =
      tt::register_forward_hook(*relu,
                                [](tt::Call& call) { call.save("active", call.output(0).gt(0)); }) +
      tt::register_backward_hook(*relu, [](tt::BackwardCall& call) {
        call.set_grad_input(0, call.grad_output(0).clamp_min(0) * call.saved("active"));
      });
  const torch::Tensor x = torch::randn({1, 8}).requires_grad_();
  const torch::Tensor a = relu(first(x));
  const torch::Tensor b = relu(second(a));
  head(b).backward();

  // The same, written out.
  const torch::Tensor at_second = head->weight.clamp_min(0) * b.gt(0);
  const torch::Tensor at_first = at_second.mm(second->weight).clamp_min(0) * a.gt(0);
  const torch::Tensor by_hand = at_first.mm(first->weight);
  std::cout << "saliency:\n"
            << x.grad() << "\nits norm " << x.grad().norm().item<float>()
            << ", its distance from the one by hand " << (x.grad() - by_hand).norm().item<float>()
            << "\n";
}
