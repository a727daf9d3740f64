#include <iostream>

#include "own_model.h"
#include "torchtap/hooks/hooks.h"

struct Wrapper : Autoencoder {
  torch::Tensor forward(const torch::Tensor& x) { return x; }
};

int main() {
  Autoencoder model;
  Wrapper wrapper;
  const auto print = [](torchtap::Call& call) { std::cout << call.method() << " "; };
  const auto hooks = torchtap::register_forward_hook(model, print) +
                     torchtap::register_forward_hook(wrapper, print);
  wrapper.forward(model.encode(model.forward(torch::ones(1))));
}
