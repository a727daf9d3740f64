#include "torchtap/callbacks/loop/internal/step_losses.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "torchtap/base/libtorch/torch_calls.h"

namespace torchtap::internal {

StepLosses::StepLosses(const StepAccount& account)
    : account_(account), sums_(std::max<size_t>(account.optimizers().size(), 1)) {
  if (account.optimizers().empty()) model_parameters_ = account.parameters(nullptr);
}

StepLosses::Pass StepLosses::read_losses(const TrainingCall& call, double loss_scale) {
  Pass pass;
  for (const at::Tensor& root : call.roots) {
    if (root.defined() && !root.is_nested() && root.numel() == 1)
      pass.losses.push_back(Number(root).over(loss_scale));
  }
  return pass;
}

std::vector<GradientVersion> StepLosses::gradients_of(size_t optimizer) const {
  std::vector<GradientVersion> versions;
  const auto add_all = [&](const std::vector<at::Tensor>& parameters) {
    versions.reserve(versions.size() + parameters.size());
    for (const at::Tensor& each : parameters) {
      if (each.defined() && each.is_leaf() && each.grad().defined() && !each.grad().is_inference())
        versions.emplace_back(each.grad());
    }
  };
  add_all(model_parameters_);
  if (account_.optimizers().empty()) return versions;
  for (const auto* group : groups_of(*account_.optimizers()[optimizer].value)) add_all(*group);
  return versions;
}

void StepLosses::read_gradients(Pass& pass) {
  for (size_t i = 0; i < sums_.size(); ++i) pass.gradients.push_back(gradients_of(i));
}

bool StepLosses::add(const Pass& pass, const std::vector<LossReading>& trained_on) {
  const std::scoped_lock lock(mutex_);
  bool has_counted = false;
  for (size_t i = 0; i < sums_.size(); ++i) {
    if (!pass.gradients.empty() && pass.gradients[i] == gradients_of(i)) continue;
    has_counted = true;
    Sum& sum = sums_[i];
    if (sum.is_final) continue;
    ++sum.passes;
    for (const Number& loss : pass.losses) {
      if (loss.on_host() != nullptr && !sum.terms.empty() &&
          sum.terms.back().on_host() != nullptr) {
        sum.terms.back() = Number(*sum.terms.back().on_host() + *loss.on_host());
      } else if (loss.has_value()) {
        sum.terms.push_back(loss);
      }
    }
    for (const LossReading& each : trained_on) {
      if (each.accuracy.has_value()) sum.accuracies.emplace_back(each.accuracy, each.targets);
    }
  }
  passes_in_batch_ += has_counted ? 1 : 0;
  return has_counted;
}

bool StepLosses::has_loss(size_t optimizer) {
  const std::scoped_lock lock(mutex_);
  return sums_[optimizer].passes > 0;
}

void StepLosses::clear(size_t optimizer) {
  const std::scoped_lock lock(mutex_);
  sums_[optimizer] = {};
}

void StepLosses::keep_first(size_t optimizer) {
  const std::scoped_lock lock(mutex_);
  sums_[optimizer].is_final = sums_[optimizer].passes > 0;
}

// A metric is the mean of what is logged, so each term is multiplied by their number.
void StepLosses::Sum::log(MetricLog& log, std::string_view suffix) const {
  for (const Number& term : terms)
    term.times(static_cast<double>(terms.size())).log(log, absl::StrCat(Metric::kLoss, suffix));
  for (const auto& [accuracy, targets] : accuracies)
    accuracy.log(log, absl::StrCat(Metric::kAccuracy, suffix), targets);
}

void StepLosses::log_step(size_t optimizer, MetricLog& log) {
  const std::scoped_lock lock(mutex_);
  Sum sum = std::exchange(sums_[optimizer], {});
  if (sums_.size() == 1) return sum.log(log, "");
  sum.log(log, "/" + account_.optimizers()[optimizer].name);
  stepped_.push_back(std::move(sum));
}

void StepLosses::end_batch(MetricLog& log) {
  const std::scoped_lock lock(mutex_);
  const auto has_all = [this](const Sum& sum) { return sum.passes == passes_in_batch_; };
  if (stepped_.size() == sums_.size() && std::ranges::all_of(stepped_, has_all))
    stepped_[0].log(log, "");
  stepped_.clear();
  passes_in_batch_ = 0;
}

}  // namespace torchtap::internal
