#include "torchtap/callbacks/loop/scopes.h"

#include <exception>
#include <utility>

#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/callbacks/loop/internal/loop.h"

namespace torchtap {

using internal::Level;
using internal::TrainingCall;
using torch::optim::Optimizer;

namespace {

// Returns whether the action was carried out for all.
bool for_each_optimizer(const Context& context, absl::FunctionRef<bool(Optimizer&)> action) {
  context.optimizer();  // Throws if there is none.
  bool all = true;
  for (const auto& each : context.optimizers()) all &= action(*each.value);
  return all;
}

}  // namespace

Scope::Scope(std::shared_ptr<internal::Loop> loop, Level level)
    : loop_(std::move(loop)),
      level_(level),
      errors_at_start_(std::uncaught_exceptions()),
      vetoed_(!loop_->begin(level)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): it throws only when no other error is under way.
Scope::~Scope() noexcept(false) { end(); }

void Scope::end() { end(std::uncaught_exceptions() > errors_at_start_); }

void Scope::end(bool has_failed) {
  if (!std::exchange(ended_, true)) loop_->end(level_, has_failed);
}

internal::Loop& Scope::loop() const {
  TORCH_CHECK(!ended_, "This scope has ended.");
  return *loop_;
}

const std::shared_ptr<internal::Loop>& Scope::shared_loop() const {
  TORCH_CHECK(loop_, "This RunScope is empty. Assign a run to it first.");
  return loop_;
}

void Scope::swap(Scope& other) noexcept {
  std::swap(loop_, other.loop_);
  std::swap(errors_at_start_, other.errors_at_start_);
  std::swap(ended_, other.ended_);
}

// NOLINTNEXTLINE(performance-noexcept-move-constructor,bugprone-exception-escape): as `end`.
RunScope& RunScope::operator=(RunScope&& other) {
  RunScope old(std::move(other));
  swap(old);
  return *this;
}

Context& Scope::context() const { return shared_loop()->context(); }

void Scope::log(std::string_view name, double value, double weight) const {
  TORCH_CHECK(!ended_, "Cannot log the metric '", name, "': this scope has ended.");
  context().log(name, value, weight);
}

void Scope::log(std::string_view name, const at::Tensor& value, double weight) const {
  TORCH_CHECK(!ended_, "Cannot log the metric '", name, "': this scope has ended.");
  context().log(name, value, weight);
}

bool Scope::cancelled() const {
  shared_loop()->note_asked();
  if (level_ == Level::kBatch) return loop_->is_cancelled(Cancel::kBatch);
  return context().cancelled() >= (level_ == Level::kRun ? Cancel::kRun : Cancel::kEpoch);
}

void BatchScope::run_forward(absl::FunctionRef<void()> function) {
  loop().within(Level::kForward, function);
}

at::Tensor BatchScope::loss(absl::FunctionRef<at::Tensor()> function) {
  at::Tensor loss;
  loop().within(Level::kLoss, [&] { set_loss(loss = function()); });
  return loss;
}

void BatchScope::set_loss(const at::Tensor& loss, double weight) {
  loop().set_loss(loss, weight, 1);
}

void BatchScope::count_loading(std::chrono::steady_clock::time_point since) {
  shared_loop()->metrics().add_loading(std::chrono::steady_clock::now() - since);
}

bool BatchScope::backward(const at::Tensor& loss) {
  double scale = 1;
  return loop().attempt(
      {.kind = TrainingCall::kBackward, .loss = &loss, .roots = loss, .scale = &scale},
      [&] { loss.backward(internal::scaled_gradient(loss, {}, scale)); });
}

bool BatchScope::step(absl::FunctionRef<void()> own_step) {
  return loop().attempt({.kind = TrainingCall::kStep}, own_step);
}

bool BatchScope::step(Optimizer& optimizer) {
  return loop().attempt({.kind = TrainingCall::kStep, .optimizer = &optimizer},
                        [&] { internal::take_step(optimizer); });
}

bool BatchScope::step(Optimizer& optimizer, absl::FunctionRef<at::Tensor()> closure) {
  return loop().attempt({.kind = TrainingCall::kStep, .optimizer = &optimizer},
                        [&] { internal::take_step(optimizer, closure); });
}

bool BatchScope::zero_grad(Optimizer& optimizer) {
  return loop().attempt({.kind = TrainingCall::kZeroGrad, .optimizer = &optimizer},
                        [&] { internal::clear_gradients(optimizer); });
}

bool BatchScope::step() {
  return for_each_optimizer(context(), [&](Optimizer& each) { return step(each); });
}

bool BatchScope::zero_grad() {
  return for_each_optimizer(context(), [&](Optimizer& each) { return zero_grad(each); });
}

void BatchScope::average_gradients() {
  loop().context().account().average(nullptr, context().loss_scale());
}

void BatchScope::average_gradients(Optimizer& optimizer) {
  loop().context().account().average(&optimizer, context().loss_scale());
}

Scope RunScope::epoch(std::optional<int64_t> num_batches) {
  loop().set_batches_in_epoch(num_batches);
  return {shared_loop(), Level::kEpoch};
}

BatchScope RunScope::batch() { return {shared_loop(), Level::kBatch}; }
Scope RunScope::validation() { return validation(Modes::kAsTheyAre); }

Scope RunScope::validation(Modes modes) {
  shared_loop()->set_validation_modes(modes);
  return {shared_loop(), Level::kValidation};
}

void RunScope::set_loss_scale(double scale) { loop().set_loss_scale(scale); }
CallbackList& RunScope::callbacks() const { return shared_loop()->callbacks(); }
void RunScope::abandon() { end(/*has_failed=*/true); }
void RunScope::replay(const TrainingCall& call) {
  loop().on_direct_call(call, [] {});
}
Records RunScope::records() const { return shared_loop()->record().records(); }

}  // namespace torchtap
