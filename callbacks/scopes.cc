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

void Scope::log(std::string_view name, double value, double weight) const {
  TORCH_CHECK(!ended_, "Cannot log the metric '", name, "': this scope has ended.");
  context().log(name, value, weight);
}

void Scope::log(std::string_view name, const at::Tensor& value, double weight) const {
  TORCH_CHECK(!ended_, "Cannot log the metric '", name, "': this scope has ended.");
  context().log(name, value, weight);
}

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

void BatchScope::set_loss(const at::Tensor& loss, double weight) {
  loop().set_loss(loss, weight, 1);
}

void BatchScope::count_loading(std::chrono::steady_clock::time_point since) {
  shared_loop()->record().loop_metrics().add_loading(std::chrono::steady_clock::now() - since);
}

bool BatchScope::backward(const at::Tensor& loss) {
  // What goes into backward has been multiplied by the loss scale.
  if (!context().has_loss()) loop().set_loss(loss, 1, context().loss_scale());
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
CallbackList& RunScope::callbacks() const { return shared_loop()->callbacks(); }
Records RunScope::records() const { return shared_loop()->record().records(); }

}  // namespace torchtap
