#include "torchtap/callbacks/scopes.h"

#include <exception>

#include "torchtap/callbacks/internal/loop.h"
#include "torchtap/callbacks/torch_calls.h"

namespace torchtap {

using internal::Level;

Scope::Scope(std::shared_ptr<internal::Loop> loop, Level level)
    : loop_(std::move(loop)),
      level_(level),
      errors_at_start_(std::uncaught_exceptions()),
      vetoed_(!loop_->begin(level)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): it throws only when no other error is under way.
Scope::~Scope() noexcept(false) { end(); }

void Scope::end() {
  if (std::exchange(ended_, true)) return;
  loop_->end(level_, std::uncaught_exceptions() > errors_at_start_);
}

internal::Loop& Scope::loop() const {
  TORCH_CHECK(!ended_, "This scope has ended.");
  return *loop_;
}

Context& Scope::context() const { return loop_->context(); }

bool Scope::cancelled() const {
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

void BatchScope::set_loss(const at::Tensor& loss) { loop().set_loss(loss); }

bool BatchScope::backward(const at::Tensor& loss) {
  if (!context().has_loss()) set_loss(loss);
  return loop().attempt(internal::Loop::Action::kBackward, [&] { loss.backward(); });
}

bool BatchScope::step(absl::FunctionRef<void()> own_step) {
  return loop().attempt(internal::Loop::Action::kStep, own_step);
}

bool BatchScope::step() {
  torch::optim::Optimizer& optimizer = context().optimizer();
  return step([&] { internal::take_step(optimizer); });
}

bool BatchScope::zero_grad() {
  torch::optim::Optimizer& optimizer = context().optimizer();
  return loop().attempt(internal::Loop::Action::kZeroGrad,
                        [&] { internal::clear_gradients(optimizer); });
}

Scope RunScope::epoch(std::optional<int64_t> num_batches) {
  loop().set_batches_in_epoch(num_batches);
  return {shared_loop(), Level::kEpoch};
}

BatchScope RunScope::batch() { return {shared_loop(), Level::kBatch}; }
Scope RunScope::validation() { return {shared_loop(), Level::kValidation}; }
void RunScope::set_loss_scale(double scale) { loop().set_loss_scale(scale); }

}  // namespace torchtap
