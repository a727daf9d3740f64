// A training program that knows nothing of torchtap, for the launcher.

#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

int main() {
  torch::manual_seed(0);
  torch::nn::Linear net(4, 2);
  torch::optim::SGD optimizer(net->parameters(), 0.1);
  for (int step = 0; step < 20; ++step) {
    const torch::Tensor x = torch::randn({16, 4});
    optimizer.zero_grad();
    torch::cross_entropy_loss(net(x), x.slice(1, 0, 2).argmax(1)).backward();
    optimizer.step();
  }
}
