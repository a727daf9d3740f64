#ifndef OWN_MODEL_H_
#define OWN_MODEL_H_

#include <torch/nn/module.h>

struct Autoencoder : torch::nn::Module {
  torch::Tensor encode(const torch::Tensor& x);
  torch::Tensor forward(const torch::Tensor& x) { return encode(x).relu(); }
};

#endif  // OWN_MODEL_H_
