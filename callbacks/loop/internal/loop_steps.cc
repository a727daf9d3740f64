// The part of Loop that fires the events of backward, step and zero_grad, and keeps the account of
// them. See Note [The account of a step].

#include <array>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/base/libtorch/backward_pass.h"
#include "torchtap/callbacks/loop/internal/loop.h"

namespace torchtap::internal {
namespace {

struct CallEvents {
  Loop::Event before, after;
};

constexpr std::array<CallEvents, 3> kCallEvents = {{
    {&Callback::before_backward, &Callback::after_backward},
    {&Callback::before_step, &Callback::after_step},
    {&Callback::before_zero_grad, nullptr},
}};

// The program's own call is no cost of recording.
auto as_training(Budget* budget, absl::FunctionRef<void()> action) {
  return [=] {
    const Budget::Charge charge(budget, Budget::kTraining);
    action();
  };
}

}  // namespace

void Loop::listen_on_this_thread() {
  if (is_own_thread()) return;
  thread_ = this_thread_number();
  listen_to_direct_calls(shared_from_this());
}

bool Loop::attempt(const TrainingCall& call, absl::FunctionRef<void()> action) {
  TORCH_CHECK(is_open(Level::kBatch), "The batch has ended.");
  if (call.optimizer != nullptr) account_.index_of(*call.optimizer);
  bool is_done = false;
  const Budget::Charge charge(budget_, Budget::kRest);
  guarded([&] { is_done = perform(call, as_training(budget_, action)); });
  return is_done;
}

void Loop::note_work() {
  static constinit std::atomic<uint64_t> clock = 0;
  recency_.store(clock.fetch_add(1, std::memory_order_relaxed), std::memory_order_relaxed);
}

std::pair<const Context*, uint64_t> Loop::context_and_recency() {
  return {has_ended_ ? nullptr : &context_, recency_.load(std::memory_order_relaxed)};
}

void Loop::on_loss(const LossCall& call) {
  const Budget::Charge charge(budget_, Budget::kRest);
  if (infers_) inferred_->on_loss(call);
  if (!is_own_thread() || !context_.in_batch() || context_.phase() != Phase::kTrain) return;
  for (const auto& each : context_.loss_listeners_) {
    if (const auto listener = each.lock()) (*listener)(call);
  }
}

bool Loop::covers(const TrainingCall& call) {
  return call.optimizer != nullptr ? account_.covers(*call.optimizer)
                                   : account_.covers(*call.module);
}

bool Loop::belongs_to_run(const TrainingCall& call) {
  // What a callback calls, and what one of the batch's functions passes on, has no events.
  if (!is_own_thread() || open_.empty() || delivering_ > 0 || is_under_way(call.kind)) return false;
  // A pass inside another, as of an activation checkpoint, is part of that one.
  if (call.kind == TrainingCall::kBackward)
    return context_.in_batch() && current_backward_pass() < 0;
  return covers(call);
}

// An error of LibTorch's is the loop's own, which may catch it and go on. So it is not announced.
void Loop::on_direct_call(const TrainingCall& call, absl::FunctionRef<void()> proceed) {
  if (!infers_ && !belongs_to_run(call)) return proceed();
  // What a callback calls is charged as that callback is.
  Budget* const budget = is_own_thread() && delivering_ == 0 ? budget_ : nullptr;
  const Budget::Charge charge(budget, Budget::kRest);
  if (infers_) return inferred_->on_call(call, as_training(budget, proceed));
  perform(call, as_training(budget, proceed));
}

bool Loop::is_allowed(Event before) {
  // A program may go on training after its run has been cancelled, in no batch of the run.
  const auto is_batch_cancelled = [&] {
    return context_.in_batch() && is_cancelled(Cancel::kBatch);
  };
  if (is_batch_cancelled()) return false;
  context_.vetoed_ = false;
  context_.may_veto_ = true;
  const absl::Cleanup decided = [&] { context_.may_veto_ = false; };
  guarded([&] { fire(before); });
  return !is_batch_cancelled() && !context_.vetoed_;
}

bool Loop::perform(const TrainingCall& call, absl::FunctionRef<void()> action) {
  const CallEvents& events = kCallEvents.at(call.kind);
  const bool is_step = call.kind == TrainingCall::kStep;
  record_->stream().follow();
  // A forward pass may change weights, as an Embedding with max_norm does. So the first backward of
  // a batch does not look for a step.
  if (!infers_ &&
      (call.kind == TrainingCall::kZeroGrad || (!is_step && context_.gradients_pending_)))
    notice_unseen_steps(/*is_clearing=*/call.kind == TrainingCall::kZeroGrad);
  // What goes into backward has been multiplied by the loss scale.
  if (call.loss != nullptr && infers_) context_.loss_ = *call.loss;
  if (call.loss != nullptr && !context_.has_loss()) set_loss(*call.loss, 1, context_.loss_scale());

  const absl::Cleanup restore = [this, acting = context_.acting_, stepping = context_.is_stepping_,
                                 calls = calls_under_way_] {
    context_.acting_ = acting;
    context_.is_stepping_ = stepping;
    context_.backward_roots_ = {};
    calls_under_way_ = calls;
  };
  context_.backward_roots_ = call.roots;
  if (call.optimizer != nullptr) context_.acting_ = call.optimizer;
  if (is_step) account_.note_seen(call.optimizer);
  // If no backward pass has been seen, the step may have a closure that will make its gradients.
  if (is_step && account_.accumulated_batches(call.optimizer) > 0)
    metrics_.settle_gradients(call.optimizer);
  const bool was_cancelled = context_.cancelled_ != Cancel::kNothing;
  // A loop that gets as far as the step has run backward, seen or not.
  context_.gradients_pending_ |= is_step && !was_cancelled;
  if (!is_allowed(events.before)) {
    if (is_step && !was_cancelled) account_.note_step(call.optimizer, /*taken=*/false);
    return false;
  }

  // Another optimizer may still hold what this batch has added.
  context_.gradients_pending_ =
      call.kind != TrainingCall::kZeroGrad ||
      (context_.gradients_pending_ && (account_.optimizers().size() > 1 || call.module != nullptr));
  if (is_step) metrics_.begin_step();
  context_.is_stepping_ |= is_step;
  calls_under_way_ |= 1U << call.kind;
  if (call.scale != nullptr) *call.scale *= context_.progress_.dynamic_scale.value_or(1);
  action();
  note_done(call);
  if (events.after != nullptr) guarded([&] { fire(events.after); });
  // After the step, nothing is left that a cancellation should have stopped.
  knows_of_cancellation_ |= call.kind != TrainingCall::kBackward;
  return true;
}

void Loop::note_done(const TrainingCall& call) {
  switch (call.kind) {
    case TrainingCall::kBackward:
      context_.has_non_finite_norm_ = metrics_.check_gradients();
      if (context_.phase() == Phase::kTrain) account_.note_backward(context_.loss_scale());
      if (context_.is_stepping_) metrics_.settle_gradients(context_.acting_);
      return;
    case TrainingCall::kStep:
      metrics_.settle_gradients(call.optimizer);
      return account_.note_step(call.optimizer, /*taken=*/true);
    case TrainingCall::kZeroGrad:
      metrics_.note_cleared();
      return call.module != nullptr ? account_.note_cleared(*call.module)
                                    : account_.note_cleared(call.optimizer);
  }
}

void Loop::notice_unseen_steps(bool is_clearing) {
  if (context_.is_stepping_) return;
  account_.notice_unseen_steps(is_clearing, [&](torch::optim::Optimizer* optimizer) {
    const absl::Cleanup restore = [this, acting = std::exchange(context_.acting_, optimizer)] {
      context_.acting_ = acting;
    };
    has_ignored_cancellation_ |= context_.cancelled_ == Cancel::kBatch;
    metrics_.note_late_step(optimizer, /*has_gradients=*/is_clearing);
    if (infers_) inferred_->note_step(optimizer);
    guarded([&] { fire(&Callback::after_step); });
    knows_of_cancellation_ = true;
  });
}

}  // namespace torchtap::internal
