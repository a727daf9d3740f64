// Found through `includes`, from another library.

#ifndef ZOO_BASE_H_
#define ZOO_BASE_H_

#include <torch/nn/module.h>

namespace zoo {

struct Doubler : torch::nn::Module {
  virtual torch::Tensor forward(const torch::Tensor& x) { return x * 2; }
};

}  // namespace zoo

#endif  // ZOO_BASE_H_
