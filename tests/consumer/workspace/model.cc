#include "model.h"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>

Model make_model() {
  const auto module = std::make_shared<torch::nn::Module>();
  const auto norm = module->register_module("norm", torch::nn::BatchNorm1d(4));
  const auto fc = module->register_module("fc", torch::nn::Linear(4, 2));
  return {module, [=](const torch::Tensor& x) { return fc->forward(norm->forward(x)); }};
}
