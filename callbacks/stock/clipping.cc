#include "torchtap/callbacks/stock/clipping.h"

#include <utility>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include "torchtap/base/class_name.h"
#include "torchtap/callbacks/context.h"

namespace torchtap {
namespace {

at::Tensor joined(std::vector<at::Tensor> scalars) {
  for (at::Tensor& each : scalars) each = each.to(scalars[0].device());
  return at::stack(scalars);
}

// One number for each parameter, which a step all but surely changes.
at::Tensor sums_of(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> sums;
  sums.reserve(parameters.size());
  for (const at::Tensor& parameter : parameters)
    sums.push_back(parameter.detach().abs().sum(at::kFloat));
  return sums.empty() ? at::Tensor() : joined(sums).nan_to_num();
}

}  // namespace

namespace internal {

void Clipping::start_batch(Context& context) {
  if (!context.account().sees_steps() && context.phase() == Phase::kTrain)
    sums_ = sums_of(context.parameters());
}

void Clipping::end_batch(Context& context) {
  const at::Tensor before = std::exchange(sums_, {});
  if (!before.defined() || context.account().sees_steps() || context.failed()) return;
  TORCH_CHECK(
      before.equal(sums_of(context.parameters())), class_name(typeid(*this)),
      " cannot act, because the loop does not take its step through batch.step(). Call that in "
      "place of optimizer.step().");
}

void Clipping::before_step(Context& context) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> gradients;
  for (const at::Tensor& parameter : context.parameters()) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    gradients.push_back(gradient.is_sparse() ? gradient._values() : gradient);
    if (gradients.back().numel() == 0) gradients.pop_back();
  }
  if (!gradients.empty()) clip(gradients);
}

}  // namespace internal

ClipGradientNorm::ClipGradientNorm(double limit, double p) : limit_(limit), p_(p) {
  TORCH_CHECK(limit > 0 && p > 0, "ClipGradientNorm needs a positive limit and p, not ", limit,
              " and ", p, ".");
}

void ClipGradientNorm::clip(const std::vector<at::Tensor>& gradients) {
  std::vector<at::Tensor> norms;
  norms.reserve(gradients.size());
  for (const at::Tensor& gradient : gradients) {
    // The norm of half-precision values may be past their range.
    const at::ScalarType wide = c10::promoteTypes(gradient.scalar_type(), at::kFloat);
    norms.push_back(at::linalg_vector_norm(gradient, p_, std::nullopt, false, wide));
  }
  const at::Tensor factor =
      at::linalg_vector_norm(joined(norms), p_).add(1e-6).reciprocal().mul(limit_).clamp_max(1);
  for (const at::Tensor& gradient : gradients) gradient.mul_(factor.to(gradient.device()));
}

ClipGradientValue::ClipGradientValue(double limit) : limit_(limit) {
  TORCH_CHECK(limit > 0, "ClipGradientValue needs a positive limit, not ", limit, ".");
}

void ClipGradientValue::clip(const std::vector<at::Tensor>& gradients) {
  for (const at::Tensor& gradient : gradients) gradient.clamp_(-limit_, limit_);
}

}  // namespace torchtap
