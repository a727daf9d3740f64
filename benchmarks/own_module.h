// Modules in plain LibTorch, which the build instruments.

#ifndef BENCHMARKS_OWN_MODULE_H_
#define BENCHMARKS_OWN_MODULE_H_

#include <torch/nn/module.h>

namespace benchmarks {

// Only the first gets a hook point.
struct Own : torch::nn::Module {
  [[gnu::noinline]] torch::Tensor forward(const torch::Tensor& x) { return x; }
  [[gnu::noinline]] torch::Tensor plain(const torch::Tensor& x) { return x; }
};

struct NegationsImpl : torch::nn::Module {
  static constexpr int kCount = 500;
  torch::Tensor forward(torch::Tensor x) {
    for (int i = 1; i < kCount; ++i) x = x.neg();
    return x.abs();
  }
};
TORCH_MODULE(Negations);

}  // namespace benchmarks

#endif  // BENCHMARKS_OWN_MODULE_H_
