// Builds a typed, weight-normalized chain, trains it, and shows what a strict load catches.

#include <iostream>
#include <sstream>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/serialize.h>

#include "torchtap/modules/modules.h"

namespace {

namespace nn = torch::nn;
namespace tt = torchtap;

struct SineImpl : tt::EModule<torch::Tensor, torch::Tensor> {
  explicit SineImpl(double frequency) : frequency(frequency) {}
  torch::Tensor compute(torch::Tensor x) override { return torch::sin(frequency * x); }

  double frequency;
  TORCHTAP_CONFIG(frequency);
};
TORCH_MODULE(Sine);

tt::ESequential<torch::Tensor, torch::Tensor> make_net(double frequency) {
  nn::Linear head(16, 1);
  tt::weight_norm(*head);
  auto net = tt::chain(tt::named("features", nn::Linear(1, 16) | Sine(frequency)),
                       tt::named("head", head));
  net->set_strict_load(true);
  return net;
}

}  // namespace

int main() {
  torch::manual_seed(0);
  auto net = make_net(3);
  const torch::Tensor x = torch::linspace(-1, 1, 64).view({-1, 1});
  std::cout << *net << "\n\n" << net->summary(x) << "\n";

  torch::optim::Adam optimizer(net->parameters(), 1e-2);
  for (int step = 0; step < 300; ++step) {
    optimizer.zero_grad();
    torch::mse_loss(net(x), x.abs()).backward();
    optimizer.step();
  }
  std::cout << "loss: " << torch::mse_loss(net(x), x.abs()).item<float>() << "\n";

  std::stringstream file;
  torch::save(net, file);
  for (const double frequency : {3.0, 30.0}) {
    auto other = make_net(frequency);
    try {
      torch::load(other, file.seekg(0));
      std::cout << "checksums: " << net->checksum() << " saved, " << other->checksum()
                << " loaded\n";
    } catch (const c10::Error& error) {
      std::cout << error.what_without_backtrace() << "\n";
    }
  }
}
