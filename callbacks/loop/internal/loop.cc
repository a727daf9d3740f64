#include "torchtap/callbacks/loop/internal/loop.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/base/first_error.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/callbacks/loop/internal/levels.h"
#include "torchtap/callbacks/loop/internal/run_settings.h"
#include "torchtap/callbacks/recording/failures.h"
#include "torchtap/tree/eval_scope.h"

namespace torchtap::internal {
namespace {

NamedOptimizers optimizers_in(const RunOptions& options) {
  if (options.optimizer() == nullptr) return options.optimizers();
  TORCH_CHECK(options.optimizers().empty(),
              "Give a run `optimizer` or `optimizers`, and not both.");
  return {{"", *options.optimizer()}};
}

}  // namespace

Loop::Loop(std::shared_ptr<ListState> list, std::shared_ptr<torch::nn::Module> model,
           const RunOptions& options)
    : list_(std::move(list)),
      callbacks_(list_),
      model_(std::move(model)),
      account_(*model_, optimizers_in(options)),
      record_(std::make_shared<RunRecord>(context_.progress_, list_->setup,
                                          options.first_step().has_value())),
      first_loss_scale_(options.loss_scale()),
      may_infer_(options.infers_scopes()) {
  TORCH_CHECK(list_->loop == nullptr, "This CallbackList is already in a run. End that first.");
  TORCH_CHECK(options.first_step().value_or(0) >= 0, "first_step must not be negative, and is ",
              *options.first_step(), ".");
  set_loss_scale(options.loss_scale());
  context_.account_ = &account_;
  context_.resumption_ = &resumption_;
  context_.record_ = record_.get();
  context_.progress_.step = options.first_step().value_or(0);
  context_.last_step_ = options.last_step();
  context_.trains_ = options.trains();
  resumption_.note_start();
  list_->record = record_;
  list_->loop = this;
}

Loop::~Loop() {
  if (list_->loop == this) list_->loop = nullptr;
}

void Loop::set_loss_scale(double scale) {
  TORCH_CHECK(scale > 0 && std::isfinite(scale), "A loss scale must be positive, not ", scale, ".");
  context_.progress_.loss_scale = scale;
}

void Loop::set_loss(const at::Tensor& loss, double weight, double scale) {
  if (!context_.is_stepping_ || !context_.has_loss()) metrics_.set_loss(loss, weight, scale);
  context_.loss_ = loss;
}

bool Loop::is_open(Level level) const { return std::ranges::count(open_, level) > 0; }

bool Loop::is_cancelled(Cancel what) {
  knows_of_cancellation_ |= context_.cancelled_ != Cancel::kNothing;
  return context_.cancelled_ >= what;
}

void Loop::check_may_begin(Level level) const {
  const char* name = info(level).name;
  if (level == Level::kRun) return;
  TORCH_CHECK(!open_.empty(), "Cannot start a ", name, ": the run has ended.");
  TORCH_CHECK(open_.back() < level, "Cannot start a ", name, " inside a ", info(open_.back()).name,
              ". Let that scope end first.");
  TORCH_CHECK(level != Level::kBatch || context_.trains_ || is_open(Level::kValidation),
              "This run only validates, so its batches belong inside run.validation().");
  TORCH_CHECK(level <= Level::kBatch || is_open(Level::kBatch), "The batch has ended.");
  TORCH_CHECK(level == Level::kValidation || level > Level::kBatch ||
                  context_.cancelled_ == Cancel::kNothing,
              "A callback cancelled the ", context_.cancelled_ == Cancel::kRun ? "run" : "epoch",
              ", but the loop starts another ", name, ". Leave the loop when cancelled() is true.");
}

void Loop::enter(Level level) {
  open_.push_back(level);
  if (level <= Level::kBatch) {
    context_.progress_.failed = false;
    context_.exception_ = nullptr;
  }
  if (level == Level::kEpoch) {
    context_.in_epoch_ = true;
    context_.train_batch_ = resumption_.begin_epoch();
  } else if (level == Level::kValidation) {
    context_.progress_.phase = Phase::kValidation;
    context_.validation_batch_ = 0;
  } else if (level == Level::kBatch) {
    context_.progress_.in_batch = true;
    knows_of_cancellation_ = has_ignored_cancellation_ = context_.gradients_pending_ = false;
    if (context_.progress_.phase == Phase::kTrain) account_.begin_batch();
    if (!is_guess_) resumption_.begin_work();
  }
}

void Loop::record_start(Level level) {
  if (level == Level::kRun) context_.resume_from(record_->start(*model_, settings_of(context_)));
  if (level == Level::kValidation) record_->begin_validation();
  if (level == Level::kBatch) {
    record_->begin_batch(metrics_.start_clock());
    context_.progress_.lacks_gradient_norm = false;
    if (context_.phase() != Phase::kTrain) return;
    const RunRecord::Norm norm = record_->gradient_norm_of_batch();
    context_.progress_.lacks_gradient_norm = norm == RunRecord::Norm::kNotAffordable;
    metrics_.begin_training_batch(norm != RunRecord::Norm::kNotWanted);
  }
}

// Comes before the level's end events.
void Loop::record_ending(Level level) {
  if (level == Level::kValidation) {
    eval_mode_ = nullptr;
    record_->end_validation();
  } else if (level == Level::kBatch) {
    context_.ending_batch_ = true;
    record_->stream().follow();
    context_.is_withdrawn() ? metrics_.withdraw() : metrics_.log_values();
  }
}

// Comes after them.
void Loop::record_end(Level level) {
  if (level == Level::kRun) {
    metrics_.stop();
    if (may_infer_ && failures_ && !has_trained_ && !context_.failed() &&
        !resumption_.has_saver()) {
      failures_->print(
          "This run has seen no training. It needs a backward pass through its model and then a "
          "step of its optimizer, before the run ends.");
    }
    record_->end_run();
  } else if (level == Level::kValidation) {
    record_->end_validation();  // For what the end events have logged.
  } else if (level == Level::kBatch) {
    keep_error([&] { record_->send_requests(); });
    keep_error([&] { settle(); });  // An answer may have cancelled something.
    if (!context_.is_withdrawn()) metrics_.log_times();
    record_->end_batch();
  }
  if (level < Level::kBatch && !context_.is_withdrawn()) metrics_.start_waiting();
}

void Loop::exit(Level level) {
  open_.pop_back();
  if (level == Level::kRun) {
    list_->loop = nullptr;
    has_ended_ = true;
  } else if (level == Level::kEpoch) {
    context_.in_epoch_ = false;
    ++context_.epoch_;
    if (context_.cancelled_ == Cancel::kEpoch) announced_ = context_.cancelled_ = Cancel::kNothing;
  } else if (level == Level::kValidation) {
    context_.progress_.phase = Phase::kTrain;
  } else if (level == Level::kBatch) {
    const bool training = context_.progress_.phase == Phase::kTrain;
    if (training && context_.cancelled_ != Cancel::kNothing && context_.gradients_pending_)
      account_.clear_gradients();
    if (context_.cancelled_ == Cancel::kBatch) announced_ = context_.cancelled_ = Cancel::kNothing;
    context_.progress_.in_batch = context_.ending_batch_ = false;
    context_.loss_.reset();
    context_.progress_.is_late = false;
    if (context_.is_withdrawn()) return;
    has_trained_ |= training;
    context_.progress_.step += training ? 1 : 0;
    ++(training ? context_.train_batch_ : context_.validation_batch_);
  }
}

// See Note [Resting points].
void Loop::rest() {
  fire(&Callback::between_batches);
  const Budget::Charge checkpoints(resumption_.has_saver() ? budget_ : nullptr, Budget::kTraining);
  resumption_.rest(/*is_last=*/context_.cancelled_ == Cancel::kRun);
  settle();
}

bool Loop::begin(Level level) {
  if (level <= Level::kBatch && infers_) {
    inferred_->stop(/*has_failed=*/false);
    record_->begin_validation();  // Closes the metrics of the last inferred step.
    infers_ = context_.progress_.infers_scopes = false;
  }
  const bool is_allowed = open(level);
  if (level == Level::kRun && may_infer_) {
    inferred_ = std::make_unique<InferredScopes>(*this);
    infers_ = context_.progress_.infers_scopes = true;
  }
  return is_allowed;
}

void Loop::begin_guess(Level level, bool is_late) {
  is_guess_ = true;
  context_.progress_.is_late = is_late;
  open(level);
}

void Loop::confirm() {
  if (!std::exchange(is_guess_, false)) return;
  resumption_.begin_work();
  guarded([&] {
    for (const Level level : std::vector(open_)) {
      if (level != Level::kRun) deliver_starts(level);
    }
    settle();
  });
}

void Loop::withdraw(Level level) {
  context_.progress_.is_withdrawn = true;
  const absl::Cleanup done = [this] { context_.progress_.is_withdrawn = is_guess_ = false; };
  is_cancelled(Cancel::kBatch);
  end(level, /*unwinding=*/false);
}

bool Loop::open(Level level) {
  const Budget::Charge charge(budget_, Budget::kRest);
  check_may_begin(level);
  if (level == Level::kValidation && !is_guess_) resumption_.begin_validation();
  if (level <= Level::kBatch) {
    listen_on_this_thread();
    note_work();
  }
  // The loop may have stepped between its batches. What validation does to the weights is no step.
  if ((level == Level::kBatch || level == Level::kValidation) && !infers_) notice_unseen_steps();
  if (level == Level::kValidation) account_.stop_awaiting_unseen_steps();
  enter(level);
  context_.vetoed_ = false;
  try {
    guarded([&] {
      record_start(level);
      deliver_starts(level);
      if (level == Level::kRun) resumption_.hand_out_states();
      settle();
      if (level == Level::kRun) {
        record_->open();
        call_at_exit(shared_from_this());
      }
      if (level == Level::kValidation && validation_modes_ == Modes::kEval && !context_.vetoed_)
        eval_mode_ = std::make_shared<EvalScope>(*model_);
      if (level < Level::kBatch && !is_guess_) metrics_.start_waiting();
      if (level == Level::kBatch && context_.phase() == Phase::kTrain &&
          !account_.sees_backward() && !infers_)
        account_.await_unseen_steps();
    });
  } catch (...) {
    end(level, true);
    throw;
  }
  context_.started_ = true;
  return !context_.vetoed_;
}

void Loop::end(Level level, bool unwinding) {
  if (level == Level::kRun && infers_) keep_error([&] { inferred_->stop(unwinding); });
  if (!is_open(level)) return;
  const Budget::Charge charge(budget_, Budget::kRest);
  if (unwinding) announce_failure(nullptr);
  while (is_open(level)) {
    const Level innermost = open_.back();
    if (innermost == Level::kBatch && !infers_) keep_error([&] { notice_unseen_steps(); });
    if (innermost == Level::kBatch && context_.cancelled_ == Cancel::kBatch && !unwinding &&
        (!knows_of_cancellation_ || has_ignored_cancellation_)) {
      keep_error([] {
        TORCH_CHECK(false,
                    "A callback cancelled the batch, but the loop went on regardless. Check ",
                    "batch.cancelled(), or use batch.backward(loss) and batch.step().");
      });
    }
    keep_error([&] { record_ending(innermost); });
    const auto members = list_->members;
    deliver_ends(*members, innermost);
    keep_error([&] { settle(); });
    // What joined during the last end event is owed one too.
    if (innermost == Level::kRun && members != list_->members) continue;
    keep_error([&] { record_end(innermost); });
    exit(innermost);
    // A level that the end of an outer one cuts short is no place to rest.
    if (innermost == level && level != Level::kRun && !context_.in_pass() &&
        !context_.progress_.failed && !context_.is_withdrawn() && errors_.empty())
      keep_error([&] { rest(); });
  }
  report_errors(unwinding);
}

// No end event fires, since the callbacks and LibTorch may be in any state.
void Loop::say_last_words() {
  const bool may_read = is_own_thread() && !context_.ending_batch_;
  bool closes_scope = may_read && context_.in_batch() && context_.phase() == Phase::kTrain;
  FirstError error;
  if (is_own_thread() && delivering_ == 0) error.attempt([&] { resumption_.save_before_exit(); });
  if (may_read && infers_) error.attempt([&] { closes_scope = inferred_->log_open_scope(); });
  if (closes_scope) error.attempt([&] { metrics_.log_values(); });
  record_->end_before_exit(closes_scope);
  error.rethrow();
}

void Loop::within(Level level, absl::FunctionRef<void()> action) {
  begin(level);
  try {
    guarded(action);
  } catch (...) {
    end(level, true);
    throw;
  }
  end(level, false);
}

}  // namespace torchtap::internal
