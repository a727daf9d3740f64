#ifndef TORCHTAP_TESTS_CONSUMER_WORKSPACE_MODEL_H_
#define TORCHTAP_TESTS_CONSUMER_WORKSPACE_MODEL_H_

#include <functional>
#include <memory>

#include <torch/nn/module.h>

// A module with a Linear named "fc", and its forward.
struct Model {
  // One step of gradient descent towards an output of zero.
  void train_step() const {
    module->zero_grad();
    forward(torch::ones({2, 4})).square().sum().backward();
    for (const torch::Tensor& parameter : module->parameters())
      parameter.detach().sub_(parameter.grad(), 0.01);
  }

  std::shared_ptr<torch::nn::Module> module;
  std::function<torch::Tensor(const torch::Tensor&)> forward;
};

Model make_model();

#endif  // TORCHTAP_TESTS_CONSUMER_WORKSPACE_MODEL_H_
