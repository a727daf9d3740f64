// Low-rank adaptation (Hu and others, 2021) of a frozen, stock TransformerEncoderLayer, whose
// compiled forward knows nothing of the adapter.

#include <iostream>
#include <memory>

#include <torch/nn/modules/transformerlayer.h>
#include <torch/optim/adam.h>

#include "torchtap/accessor/accessor.h"
#include "torchtap/hooks/hooks.h"

namespace {

namespace nn = torch::nn;
namespace tt = torchtap;

struct Lora : nn::Module {
  Lora(const nn::Linear& layer, int64_t rank)
      : base(register_module("base", layer)),
        down(register_parameter("down", torch::randn({layer->weight.size(1), rank}) / 4)),
        up(register_parameter("up", torch::zeros({rank, layer->weight.size(0)}))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    TORCHTAP_HOOK_POINT(x);
    return base(x) + x.matmul(down).matmul(up);
  }

  nn::Linear base;
  torch::Tensor down, up;
};

}  // namespace

int main() {
  torch::manual_seed(0);
  nn::TransformerEncoderLayer layer(
      nn::TransformerEncoderLayerOptions(16, 2).dim_feedforward(32).dropout(0));
  for (const torch::Tensor& parameter : layer->parameters()) parameter.requires_grad_(false);
  const torch::Tensor x = torch::randn({8, 4, 16});
  tt::NamedMemberAccessor members(*layer);

  // The task is to imitate a layer whose linear2 differs by a matrix of rank 2.
  const torch::Tensor shifted =
      layer->linear2->weight + torch::randn({16, 2}).mm(torch::randn({2, 32})) / 8;
  const torch::Tensor target = tt::functional_call(*layer, {{"linear2.weight", shifted}}, x);
  const auto loss = [&] { return torch::mse_loss(layer(x), target); };

  std::cout << "loss, frozen: " << loss().item<float>() << "\n";
  {
    const auto adapter = std::make_shared<Lora>(layer->linear2, 2);
    const tt::SwapGuard guard = members.scoped_swap_submodule("linear2", adapter);
    torch::optim::Adam optimizer(adapter->parameters(/*recurse=*/false), 2e-2);
    for (int step = 0; step < 300; ++step) {
      optimizer.zero_grad();
      loss().backward();
      optimizer.step();
    }
    std::cout << "loss, adapted: " << loss().item<float>() << "\n";
  }
  std::cout << "loss, restored: " << loss().item<float>() << "\n";
}
