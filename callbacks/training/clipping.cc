#include "torchtap/callbacks/training/clipping.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include "torchtap/base/class_name.h"
#include "torchtap/callbacks/loop/context.h"
#include "torchtap/callbacks/recording/run_record.h"

namespace torchtap {
namespace {

at::Tensor joined(std::vector<at::Tensor> scalars) {
  for (at::Tensor& each : scalars) each = each.to(scalars[0].device());
  return at::stack(scalars);
}

}  // namespace

namespace internal {

void Clipping::after_step(Context& context) {
  TORCH_CHECK(
      !context.account().was_step_late(), class_name(typeid(*this)),
      " cannot act, because the weights changed in a step that torchtap could not see. With "
      "an optimizer class of your own, or with //callbacks:core, call batch.step() in place "
      "of optimizer.step().");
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
  if (!gradients.empty()) clip(gradients, context);
}

}  // namespace internal

ClipGradientNorm::ClipGradientNorm(double limit, double p) : limit_(limit), p_(p) {
  TORCH_CHECK(limit > 0 && p > 0, "ClipGradientNorm needs a positive limit and p, not ", limit,
              " and ", p, ".");
}

void ClipGradientNorm::clip(const std::vector<at::Tensor>& gradients, const Context& context) {
  std::vector<at::Tensor> norms;
  norms.reserve(gradients.size());
  for (const at::Tensor& gradient : gradients) {
    // The norm of half-precision values may be past their range.
    const at::ScalarType wide = c10::promoteTypes(gradient.scalar_type(), at::kFloat);
    norms.push_back(at::linalg_vector_norm(gradient, p_, std::nullopt, false, wide));
  }
  const at::Tensor norm = at::linalg_vector_norm(joined(norms), p_);
  if (context.lacks_gradient_norm() && p_ == 2 && context.optimizers().size() <= 1)
    context.record().log().log(Metric::kGradientNorm, norm, 1, internal::MetricLog::From::kRun);
  const at::Tensor factor = norm.add(1e-6).reciprocal().mul(limit_).clamp_max(1);
  for (const at::Tensor& gradient : gradients) gradient.mul_(factor.to(gradient.device()));
}

ClipGradientValue::ClipGradientValue(double limit) : limit_(limit) {
  TORCH_CHECK(limit > 0, "ClipGradientValue needs a positive limit, not ", limit, ".");
}

void ClipGradientValue::clip(const std::vector<at::Tensor>& gradients, const Context& /*context*/) {
  for (const at::Tensor& gradient : gradients) gradient.clamp_(-limit_, limit_);
}

}  // namespace torchtap
