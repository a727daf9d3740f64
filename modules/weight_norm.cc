#include "torchtap/modules/weight_norm.h"

#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/_weight_norm.h>
#include <ATen/ops/norm_except_dim.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/nn/modules/conv.h>

#include "torchtap/tree/selection.h"

namespace torchtap {
namespace {

using at::Tensor;

constexpr const char* kWeightNorm = "weight_norm";
constexpr const char* kSpectralNorm = "spectral_norm";

int64_t checked_dim(int64_t dim, const Tensor& weight, const char* kind) {
  TORCH_CHECK(dim >= -weight.dim() && dim < weight.dim(), kind, "'s dim is ", dim,
              ", but the weight has ", weight.dim(), " dimension(s).");
  return dim < 0 ? dim + weight.dim() : dim;
}

Tensor unit(const Tensor& vector, double eps) { return vector / vector.norm().clamp_min(eps); }

Tensor as_matrix(const Tensor& weight, int64_t dim) {
  return weight.movedim(dim, 0).reshape({weight.size(dim), -1});
}

// Moves `u` and `v` towards the matrix's first singular vectors.
void iterate(const Tensor& matrix, const Tensor& u, const Tensor& v, int64_t times, double eps) {
  const c10::AutoGradMode no_grad(false);
  for (int64_t i = 0; i < times; ++i) {
    v.copy_(unit(matrix.t().mv(u), eps));
    u.copy_(unit(matrix.mv(v), eps));
  }
}

}  // namespace

Normalization weight_norm(torch::nn::Module& module, const WeightNormOptions& options) {
  const c10::InferenceMode ordinary(false);  // The new tensors must be able to train.
  const std::string& name = options.name();
  const Tensor weight = internal::parameter_to_replace(module, name, kWeightNorm);
  int64_t dim = options.dim().value_or(-1);
  if (dim != -1) dim = checked_dim(dim, weight, kWeightNorm);
  const Tensor v = weight.detach().clone();
  const Tensor g = at::norm_except_dim(v, 2, dim).clone();
  for (const Tensor& each : {g, v}) each.requires_grad_(weight.requires_grad());
  return internal::compute_from(module, name,
                                {kWeightNorm,
                                 {{name + "_g", g}, {name + "_v", v}},
                                 {},
                                 [dim](const std::vector<Tensor>& g_v, bool /*training*/) {
                                   return at::_weight_norm(g_v[1], g_v[0], dim);
                                 }});
}

Normalization spectral_norm(torch::nn::Module& module, const SpectralNormOptions& options) {
  TORCH_CHECK(options.n_power_iterations() > 0, "n_power_iterations must be at least 1.");
  const c10::InferenceMode ordinary(false);  // The new tensors must be able to train.
  const std::string& name = options.name();
  const Tensor weight = internal::parameter_to_replace(module, name, kSpectralNorm);
  const bool transposed =
      internal::is_any_of<torch::nn::ConvTranspose1d, torch::nn::ConvTranspose2d,
                          torch::nn::ConvTranspose3d>(module);
  const int64_t dim =
      checked_dim(options.dim().value_or(transposed ? 1 : 0), weight, kSpectralNorm);

  const auto compute = [dim, options](const std::vector<Tensor>& sources, bool training) {
    const Tensor matrix = as_matrix(sources[0], dim);
    const Tensor& u = sources[1];
    const Tensor& v = sources[2];
    if (training) iterate(matrix, u, v, options.n_power_iterations(), options.eps());
    // The graph keeps copies, since another call may update the vectors before backward runs.
    return sources[0] / u.clone().dot(matrix.mv(v.clone()));
  };
  const auto random_unit = [&](int64_t size) {
    return unit(weight.new_empty({size}).normal_(), options.eps());
  };
  const Tensor matrix = as_matrix(weight.detach(), dim);
  const Tensor u = random_unit(matrix.size(0));
  const Tensor v = random_unit(matrix.size(1));
  // In eval mode no call improves them, and random vectors would give a random scale.
  constexpr int64_t kFirstIterations = 30;
  if (weight.is_meta() || matrix.any().item<bool>())
    iterate(matrix, u, v, kFirstIterations, options.eps());
  return internal::compute_from(
      module, name,
      {kSpectralNorm, {{name + "_orig", weight}}, {{name + "_u", u}, {name + "_v", v}}, compute});
}

void remove_weight_norm(torch::nn::Module& module, const std::string& name) {
  Normalization(module, name, kWeightNorm).remove();
}

void remove_spectral_norm(torch::nn::Module& module, const std::string& name) {
  Normalization(module, name, kSpectralNorm).remove();
}

}  // namespace torchtap
