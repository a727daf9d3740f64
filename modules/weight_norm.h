// Weight normalization and spectral normalization, as in PyTorch's torch.nn.utils.
//
//   auto norm = tt::weight_norm(*net->fc);   // Before making the optimizer.
//   ...
//   norm.remove();                           // Bakes the weight in.
//
// The parameter is replaced by others, from which the member is computed before each call. The
// module must be hookable, and a stock layer or one with TORCHTAP_MEMBERS. Threads take turns in
// such a module. Cloning it throws, and it must not be copied: build and normalize another, and
// load into that.

#ifndef TORCHTAP_MODULES_WEIGHT_NORM_H_
#define TORCHTAP_MODULES_WEIGHT_NORM_H_

#include <cstdint>
#include <optional>
#include <string>

#include <torch/arg.h>

#include "torchtap/modules/internal/computed_tensor.h"

namespace torchtap {

// Refers to a normalization, which stays on its module whether or not this object does.
using Normalization = internal::ComputedTensorHandle;

struct WeightNormOptions {
  TORCH_ARG(std::string, name) = "weight";
  // The norm is taken over all other dimensions. For nothing, or for -1 as in PyTorch, over all.
  TORCH_ARG(std::optional<int64_t>, dim) = 0;
};

// weight = weight_g * weight_v / |weight_v|.
Normalization weight_norm(torch::nn::Module& module, const WeightNormOptions& options = {});

struct SpectralNormOptions {
  TORCH_ARG(std::string, name) = "weight";
  // For each call in training mode.
  TORCH_ARG(int64_t, n_power_iterations) = 1;
  TORCH_ARG(double, eps) = 1e-12;
  // The dimension of the outputs. By default 1 for a transposed convolution, and otherwise 0.
  TORCH_ARG(std::optional<int64_t>, dim);
};

// weight = weight_orig / its largest singular value, whose vectors the buffers weight_u and
// weight_v estimate. They start from random ones, after 30 iterations.
Normalization spectral_norm(torch::nn::Module& module, const SpectralNormOptions& options = {});

// Makes the computed tensor a parameter again. Throws if the module has no such normalization.
void remove_weight_norm(torch::nn::Module& module, const std::string& name = "weight");
void remove_spectral_norm(torch::nn::Module& module, const std::string& name = "weight");

}  // namespace torchtap

#endif  // TORCHTAP_MODULES_WEIGHT_NORM_H_
