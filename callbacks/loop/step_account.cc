#include "torchtap/callbacks/loop/step_account.h"

#include <cmath>
#include <utility>

#include <ATen/core/grad_mode.h>

#include "absl/container/flat_hash_set.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/callbacks/loop/direct_calls.h"
#include "torchtap/callbacks/loop/state.h"

namespace torchtap::internal {
namespace {

bool holds(const std::vector<at::Tensor>& tensors, const at::Tensor& wanted) {
  return std::ranges::any_of(tensors, [&](const at::Tensor& each) { return each.is_same(wanted); });
}

}  // namespace

StepAccount::StepAccount(Module& model, NamedOptimizers optimizers)
    : model_(model),
      optimizers_(std::move(optimizers)),
      tallies_(std::max<size_t>(optimizers_.size(), 1)) {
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

bool StepAccount::covers(const Optimizer& optimizer) {
  if (!optimizers_.empty())
    return std::ranges::count(optimizers_, &optimizer, &Named<Optimizer>::value) > 0;
  const at::Tensor first = first_parameter(optimizer);
  if (holds(first_parameters_, first)) return true;
  absl::flat_hash_set<const c10::TensorImpl*> of_model;
  for (const at::Tensor& each : all_parameters(model_)) of_model.insert(each.unsafeGetTensorImpl());
  const bool trains_model = std::ranges::any_of(
      parameters(&optimizer),
      [&](const at::Tensor& each) { return of_model.contains(each.unsafeGetTensorImpl()); });
  if (trains_model) first_parameters_.push_back(first);
  return trains_model;
}

bool StepAccount::covers(const Module& module) const {
  bool is_found = &module == &model_;
  if (!is_found) for_each_module(model_, [&](const Module& each) { is_found |= &each == &module; });
  return is_found;
}

std::vector<at::Tensor> StepAccount::parameters(const Optimizer* optimizer) const {
  if (optimizer == nullptr && optimizers_.empty()) return all_parameters(model_);
  std::vector<at::Tensor> all;
  if (optimizer != nullptr) {
    append_parameters(*optimizer, all);
  } else {
    for (const auto& each : optimizers_) append_parameters(*each.value, all);
  }
  absl::flat_hash_set<const c10::TensorImpl*> seen(all.size());
  std::erase_if(all, [&](const at::Tensor& each) {
    return !each.defined() || !seen.insert(each.unsafeGetTensorImpl()).second;
  });
  return all;
}

void StepAccount::change(const Optimizer* optimizer, absl::FunctionRef<void(Tally&)> apply) {
  if (optimizer != nullptr) return apply(tallies_[tally_index(optimizer)]);
  for (Tally& each : tallies_) apply(each);
}

void StepAccount::expect_averaged_steps(int64_t batches) {
  planned_batches_ = batches;
  note_seen(nullptr);
}

void StepAccount::begin_batch() {
  for (Tally& each : tallies_) each.has_this_batch = false;
}

// Several passes of one batch add up to that batch's gradient.
void StepAccount::note_backward(double loss_scale) {
  sees_backward_ = true;
  for (Tally& each : tallies_) {
    each.loss_scale = each.batches == 0 || each.loss_scale == loss_scale ? loss_scale : NAN;
    if (!std::exchange(each.has_this_batch, true)) ++each.batches;
  }
  await_unseen_steps();
}

void StepAccount::note_seen(const Optimizer* optimizer) {
  was_step_late_ = false;
  change(optimizer, [](Tally& each) {
    each.is_seen = true;
    each.weights.reset();
  });
}

void StepAccount::note_step(const Optimizer* optimizer, bool taken) {
  change(optimizer, [&](Tally& each) {
    each.start_afresh();
    each.steps += taken ? 1 : 0;
  });
}

void StepAccount::note_cleared(const Optimizer* optimizer) {
  change(optimizer, [](Tally& each) {
    each.batches = 0;
    each.has_this_batch = false;
  });
}

void StepAccount::note_cleared(Module& module) {
  if (&module == &model_) return note_cleared(nullptr);
  const std::vector<at::Tensor> cleared = all_parameters(module);
  for (const auto& each : optimizers_) {
    if (holds(cleared, first_parameter(*each.value))) note_cleared(each.value);
  }
}

void StepAccount::await_unseen_steps() {
  for (size_t i = 0; i < tallies_.size(); ++i) {
    Tally& tally = tallies_[i];
    if (tally.is_seen) continue;
    if (!tally.weights) tally.weights.emplace(parameters(optimizer_at(i)));
    tally.weights->update();
    tally.is_awaited = true;
  }
}

void StepAccount::stop_awaiting_unseen_steps() {
  for (Tally& each : tallies_) each.is_awaited = false;
}

void StepAccount::notice_unseen_steps(bool is_clearing, absl::FunctionRef<void(Optimizer*)> then) {
  for (size_t i = 0; i < tallies_.size(); ++i) {
    Tally& tally = tallies_[i];
    if (!tally.is_awaited || !tally.weights) continue;
    if (tally.weights->update()) {
      tally.has_changed_weights = true;
    } else if (!is_clearing || tally.batches == 0 || tally.has_changed_weights ||
               !tally.weights->are_on_device() ||
               (!optimizers_.empty() && offers_steps_of(*optimizer_at(i)))) {
      // An optimizer that writes through `data()` on a device shows only by clearing its gradients.
      // If its step would have been seen, it was skipped, as a loss scaler does at the start.
      continue;
    }
    ++tally.steps;
    tally.start_afresh();
    was_step_late_ = true;
    then(optimizer_at(i));
  }
}

void StepAccount::average(const Optimizer* optimizer, double loss_scale) {
  if (optimizer != nullptr) index_of(*optimizer);
  const Tally& tally = of(optimizer);
  TORCH_CHECK(tally.batches == 0 || !std::isnan(tally.loss_scale),
              "Cannot average gradients that were taken at different ",
              "loss scales. Change the scale only after a step.");
  const double divisor =
      tally.batches == 0 ? loss_scale : static_cast<double>(tally.batches) * tally.loss_scale;
  if (divisor == 1) return;
  for (const at::Tensor& parameter : parameters(optimizer)) {
    const at::NoGradGuard no_grad;
    if (parameter.grad().defined()) parameter.grad().div_(divisor);
  }
}

void StepAccount::clear_gradients() {
  const UnofferedCalls our_own;
  internal::clear_gradients(model_);
  for (const auto& each : optimizers_) internal::clear_gradients(*each.value);
  note_cleared(nullptr);
}

void StepAccount::save(State& state) const {
  for (size_t i = 0; i < tallies_.size(); ++i) {
    const std::string name = optimizers_.empty() ? "" : optimizers_[i].name;
    state.set("group/" + name, tallies_[i].batches);
    state.set("steps/" + name, tallies_[i].steps);
    state.set("loss_scale/" + name, tallies_[i].loss_scale);
  }
}

void StepAccount::load(const State& state) {
  // A checkpoint of version 1.0 may say that it has counted batches in place of steps.
  const bool counts_batches = state.contains("sees_steps") && state.integer("sees_steps") == 0;
  for (size_t i = 0; i < tallies_.size(); ++i) {
    const std::string name = optimizers_.empty() ? "" : optimizers_[i].name;
    tallies_[i].batches = state.integer("group/" + name);
    tallies_[i].steps = state.integer(counts_batches ? "batches" : "steps/" + name);
    tallies_[i].loss_scale = state.number("loss_scale/" + name);
    tallies_[i].is_awaited = false;
  }
}

}  // namespace torchtap::internal
