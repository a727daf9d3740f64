// Loads Fashion-MNIST. data/LICENSE has its credit and licence.

#ifndef TORCHTAP_EXAMPLES_FASHION_MNIST_H_
#define TORCHTAP_EXAMPLES_FASHION_MNIST_H_

#include <cstdint>
#include <filesystem>
#include <vector>

#include <ATen/core/Tensor.h>

namespace examples {

struct Examples {
  // The items in their order, `size` at a time.
  std::vector<Examples> batches(int64_t size) const;

  at::Tensor images;  // N x 1 x 28 x 28, from 0 to 1.
  at::Tensor labels;
};

struct FashionMnist {
  Examples train, test;
};

// From a folder with the four IDX files, gzipped or not. An empty path gives the embedded slice.
// Throws, naming the file, if one is missing, truncated or something else.
FashionMnist load_fashion_mnist(const std::filesystem::path& folder = {});

}  // namespace examples

#endif  // TORCHTAP_EXAMPLES_FASHION_MNIST_H_
