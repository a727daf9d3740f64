#include <torch/nn/modules/linear.h>

#include "model.h"
#include "torchtap/hooks/hooks.h"

Model make_model() {
  const auto module = std::make_shared<torch::nn::Module>();
  const auto fc = module->register_module("fc", torchtap::Hooked<torch::nn::Linear>(4, 2));
  return {module, [=](const torch::Tensor& x) { return fc->forward(x); }};
}
