// A fingerprint of a model's weights, for telling whether two runs or ranks hold the same.
//
//   uint32_t before = tt::checksum(*net, tt::ChecksumOptions().buffers(true));

#ifndef TORCHTAP_MODULES_CHECKSUM_H_
#define TORCHTAP_MODULES_CHECKSUM_H_

#include <cstdint>

#include <torch/arg.h>

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace torchtap {

// What is covered, beside the parameters' dtypes, shapes and values.
struct ChecksumOptions {
  // Leaves out the parameters that need no gradient.
  TORCH_ARG(bool, only_trainable) = false;
  TORCH_ARG(bool, names) = false;
  TORCH_ARG(bool, buffers) = false;
  // Each module's training mode.
  TORCH_ARG(bool, training) = false;
};

// The same across processes, strides, layouts and devices. docs/record-format.md gives the
// algorithm, which is fixed. Throws for a meta tensor.
uint32_t checksum(const torch::nn::Module& module, const ChecksumOptions& options = {});

}  // namespace torchtap

#endif  // TORCHTAP_MODULES_CHECKSUM_H_
