// Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017) on sine waves: finds weights from
// which one gradient step on ten points fits a new wave.

#include <iostream>
#include <numbers>

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include "torchtap/accessor/accessor.h"

namespace {

namespace nn = torch::nn;
namespace tt = torchtap;

// Draws a wave, takes one step on ten of its points, and returns the loss on ten others.
torch::Tensor loss_after_adaptation(nn::SequentialImpl& net) {
  const torch::Tensor x = torch::rand({2, 10, 1}) * 10 - 5;
  const torch::Tensor y =
      (0.1 + 4.9 * torch::rand({1})) * torch::sin(x + std::numbers::pi * torch::rand({1}));

  tt::TensorMap weights = net.named_parameters();
  const torch::Tensor inner_loss = torch::mse_loss(net.forward(x[0]), y[0]);
  const auto gradients =
      torch::autograd::grad({inner_loss}, weights.values(), {}, true, /*create_graph=*/true);
  for (size_t i = 0; i < weights.size(); ++i) *weights[i] = *weights[i] - 0.01 * gradients[i];
  return torch::mse_loss(tt::functional_call(net, weights, x[1]), y[1]);
}

torch::Tensor mean_loss(nn::SequentialImpl& net, int waves) {
  torch::Tensor total = torch::zeros({});
  for (int i = 0; i < waves; ++i) total = total + loss_after_adaptation(net);
  return total / waves;
}

}  // namespace

int main() {
  torch::manual_seed(0);
  torch::set_num_threads(1);
  nn::Sequential net(nn::Linear(1, 40), nn::ReLU(), nn::Linear(40, 40), nn::ReLU(),
                     nn::Linear(40, 1));
  torch::optim::Adam optimizer(net->parameters(), 3e-3);

  std::cout << "loss after adaptation, untrained: " << mean_loss(*net, 200).item<float>() << "\n";
  for (int step = 0; step < 1000; ++step) {
    optimizer.zero_grad();
    mean_loss(*net, 4).backward();
    optimizer.step();
  }
  std::cout << "loss after adaptation, meta-trained: " << mean_loss(*net, 200).item<float>()
            << "\n";
}
