// Loads a file of weights into a model that has them all, and prints the seconds and the growth of
// the peak memory. loading.py writes the file, and does the same in PyTorch.

#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <string>

#include <torch/nn/module.h>

#include "torchtap/modules/python/state_dict.h"

int main(int /*argc*/, char** argv) {
  const auto peak_megabytes = [] {
    rusage usage = {};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<double>(usage.ru_maxrss) / 1024;
  };
  torch::nn::Module model;
  for (int i = 0; i < 64; ++i)
    model.register_parameter("w" + std::to_string(i), torch::ones({2048, 2048}));
  const double before = peak_megabytes();
  const auto start = std::chrono::steady_clock::now();
  torchtap::load_state_dict(model, argv[1]);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("%f %f\n", time.count(), peak_megabytes() - before);
}
