#include "torchtap/callbacks/step_account.h"

#include <cmath>
#include <utility>

#include <ATen/core/grad_mode.h>

#include "absl/container/flat_hash_set.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/callbacks/state.h"
#include "torchtap/callbacks/torch_calls.h"

namespace torchtap::internal {

StepAccount::StepAccount(Module& model, NamedOptimizers optimizers)
    : model_(model),
      optimizers_(std::move(optimizers)),
      lines_(std::max<size_t>(optimizers_.size(), 1)) {
  for (const auto& [name, optimizer] : optimizers_) {
    TORCH_CHECK(std::ranges::count(optimizers_, name, &Named<Optimizer>::name) == 1 &&
                    std::ranges::count(optimizers_, optimizer, &Named<Optimizer>::value) == 1,
                "The optimizer '", name, "' comes twice. Give each once, with a name of its own.");
  }
}

size_t StepAccount::index_of(const Optimizer& optimizer) const {
  const auto found = std::ranges::find(optimizers_, &optimizer, &Named<Optimizer>::value);
  TORCH_CHECK(found != optimizers_.end(), "That optimizer is not one of the run's. Give it in ",
              "tt::RunOptions().optimizers(...), or to tt::watch.");
  return found - optimizers_.begin();
}

std::vector<at::Tensor> StepAccount::parameters(const Optimizer* optimizer) const {
  if (optimizers_.empty()) return all_parameters(model_);
  std::vector<at::Tensor> all;
  for (const auto& each : optimizers_) {
    if (optimizer == nullptr || optimizer == each.value) append_parameters(*each.value, all);
  }
  absl::flat_hash_set<const c10::TensorImpl*> seen(all.size());
  std::erase_if(all, [&](const at::Tensor& each) {
    return !each.defined() || !seen.insert(each.unsafeGetTensorImpl()).second;
  });
  return all;
}

template <typename Change>
void StepAccount::change(const Optimizer* optimizer, Change apply) {
  if (optimizer != nullptr) return apply(lines_[index_of(*optimizer)]);
  for (Line& each : lines_) apply(each);
}

void StepAccount::begin_batch() {
  stepped_ = dropped_ = false;
  for (Line& each : lines_) each.is_fed = false;
}

// Several passes of one batch add up to that batch's gradient.
void StepAccount::note_backward(double loss_scale) {
  for (Line& each : lines_) {
    each.loss_scale = each.group == 0 || each.loss_scale == loss_scale ? loss_scale : NAN;
    if (!std::exchange(each.is_fed, true)) ++each.group;
  }
}

void StepAccount::note_step(const Optimizer* optimizer, bool taken) {
  stepped_ |= taken;
  change(optimizer, [&](Line& each) { each = {.steps = each.steps + (taken ? 1 : 0)}; });
}

void StepAccount::note_cleared(const Optimizer* optimizer) { note_step(optimizer, false); }

void StepAccount::average(const Optimizer* optimizer, double loss_scale) {
  const Line& group = line(optimizer);
  TORCH_CHECK(!std::isnan(group.loss_scale),
              "Cannot average gradients that were taken at different ",
              "loss scales. Change the scale only after a step.");
  const double divisor =
      group.group == 0 ? loss_scale : static_cast<double>(group.group) * group.loss_scale;
  if (divisor == 1) return;
  for (const at::Tensor& parameter : parameters(optimizer)) {
    const at::NoGradGuard no_grad;
    if (parameter.grad().defined()) parameter.grad().div_(divisor);
  }
}

void StepAccount::clear_gradients() {
  internal::clear_gradients(model_);
  for (const auto& each : optimizers_) internal::clear_gradients(*each.value);
  note_cleared(nullptr);
}

void StepAccount::save(State& state) const {
  state.set("batches", batches_);
  state.set("sees_steps", sees_steps_);
  for (size_t i = 0; i < lines_.size(); ++i) {
    const std::string name = optimizers_.empty() ? "" : optimizers_[i].name;
    state.set("group/" + name, lines_[i].group);
    state.set("steps/" + name, lines_[i].steps);
    state.set("loss_scale/" + name, lines_[i].loss_scale);
  }
}

void StepAccount::load(const State& state) {
  batches_ = state.integer("batches");
  sees_steps_ = state.integer("sees_steps") != 0;
  for (size_t i = 0; i < lines_.size(); ++i) {
    const std::string name = optimizers_.empty() ? "" : optimizers_[i].name;
    lines_[i] = {state.integer("group/" + name), state.integer("steps/" + name),
                 state.number("loss_scale/" + name)};
  }
}

}  // namespace torchtap::internal
