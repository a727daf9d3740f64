#include "torchtap/callbacks/internal/loop.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/callbacks/internal/levels.h"
#include "torchtap/callbacks/torch_calls.h"

namespace torchtap::internal {
namespace {

struct ActionEvents {
  Loop::Event before, after;
};

constexpr std::array<ActionEvents, 3> kActions = {{
    {&Callback::before_backward, &Callback::after_backward},
    {&Callback::before_step, &Callback::after_step},
    {&Callback::before_zero_grad, nullptr},
}};

NamedOptimizers optimizers_in(const RunOptions& options) {
  if (options.optimizer() == nullptr) return options.optimizers();
  TORCH_CHECK(options.optimizers().empty(),
              "Give a run `optimizer` or `optimizers`, and not both.");
  return {{"", *options.optimizer()}};
}

}  // namespace

Loop::Loop(std::shared_ptr<Roster> roster, std::shared_ptr<torch::nn::Module> model,
           const RunOptions& options)
    : roster_(std::move(roster)),
      callbacks_(roster_),
      model_(std::move(model)),
      account_(*model_, optimizers_in(options)) {
  TORCH_CHECK(roster_->loop == nullptr, "This CallbackList is already in a run. End that first.");
  TORCH_CHECK(options.first_step() >= 0, "first_step must not be negative, and is ",
              options.first_step(), ".");
  set_loss_scale(options.loss_scale());
  context_.account_ = &account_;
  context_.resumption_ = &resumption_;
  context_.step_ = options.first_step();
  context_.last_step_ = options.last_step();
  context_.trains_ = options.trains();
  resumption_.note_start();
  record_ = std::make_shared<RunRecord>(context_, roster_->setup, options.states_first_step());
  context_.record_ = record_.get();
  context_.log_ = &record_->log();
  context_.read_metric_ = std::bind_front(&RunRecord::latest_metric, record_.get());
  roster_->record = record_;
  roster_->loop = this;
}

Loop::~Loop() {
  if (roster_->loop == this) roster_->loop = nullptr;
}

void Loop::set_loss_scale(double scale) {
  TORCH_CHECK(scale > 0 && std::isfinite(scale), "A loss scale must be positive, not ", scale, ".");
  context_.loss_scale_ = scale;
}

void Loop::set_loss(const at::Tensor& loss, double weight, double scale) {
  if (!is_stepping_ || !context_.has_loss()) record_->loop_metrics().set_loss(loss, weight, scale);
  context_.loss_ = loss;
}

bool Loop::is_open(Level level) const { return std::ranges::count(open_, level) > 0; }

bool Loop::is_cancelled(Cancel what) {
  heeded_ |= context_.cancelled_ != Cancel::kNothing;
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
    context_.failed_ = false;
    context_.exception_ = nullptr;
  }
  if (level == Level::kEpoch) {
    context_.in_epoch_ = true;
    context_.train_batch_ = resumption_.begin_epoch();
  } else if (level == Level::kValidation) {
    context_.phase_ = Phase::kValidation;
    context_.validation_batch_ = 0;
  } else if (level == Level::kBatch) {
    context_.in_batch_ = true;
    heeded_ = context_.gradients_pending_ = false;
    if (context_.phase_ == Phase::kTrain) account_.begin_batch();
    resumption_.begin_work();
  }
}

void Loop::record_start(Level level) {
  if (level == Level::kRun) record_->start();
  if (level == Level::kValidation) record_->begin_validation();
  if (level == Level::kBatch) record_->begin_batch();
}

void Loop::record_ending(Level level) {
  if (level == Level::kValidation) {
    eval_mode_ = nullptr;
    record_->ending_validation();
  } else if (level == Level::kBatch) {
    context_.ending_batch_ = true;
    if (context_.phase_ == Phase::kTrain &&
        (context_.cancelled_ != Cancel::kNothing || context_.failed_))
      account_.drop_batch();
    record_->ending_batch();
  }
}

void Loop::record_end(Level level) {
  if (level == Level::kRun) record_->end_run();
  if (level == Level::kValidation) record_->end_validation();
  if (level == Level::kBatch) record_->end_batch();
  if (level < Level::kBatch) record_->loop_metrics().start_waiting();
}

void Loop::exit(Level level) {
  open_.pop_back();
  if (level == Level::kRun) {
    roster_->loop = nullptr;
  } else if (level == Level::kEpoch) {
    context_.in_epoch_ = false;
    ++context_.epoch_;
    if (context_.cancelled_ == Cancel::kEpoch) announced_ = context_.cancelled_ = Cancel::kNothing;
  } else if (level == Level::kValidation) {
    context_.phase_ = Phase::kTrain;
  } else if (level == Level::kBatch) {
    const bool training = context_.phase_ == Phase::kTrain;
    if (training && context_.cancelled_ != Cancel::kNothing && context_.gradients_pending_)
      account_.clear_gradients();
    if (training) account_.end_batch();
    if (context_.cancelled_ == Cancel::kBatch) announced_ = context_.cancelled_ = Cancel::kNothing;
    context_.in_batch_ = context_.ending_batch_ = false;
    context_.loss_.reset();
    context_.step_ += training ? 1 : 0;
    ++(training ? context_.train_batch_ : context_.validation_batch_);
  }
}

// See Note [Resting points].
void Loop::rest() {
  fire(&Callback::between_batches);
  resumption_.rest(/*is_last=*/context_.cancelled_ == Cancel::kRun);
  settle();
}

bool Loop::begin(Level level) {
  check_may_begin(level);
  const Level parent = level > Level::kBatch ? Level::kBatch : Level::kRun;
  enter(level);
  context_.vetoed_ = false;
  try {
    guarded([&] {
      record_start(level);
      context_.may_veto_ = level == Level::kValidation;
      const absl::Cleanup done = [&] { context_.may_veto_ = false; };
      const auto members = roster_->members;
      for (const auto& member : *members) {
        if (member->removed) continue;
        if (level != Level::kRun && (!member->is_in(parent) || member->callback->suspended()))
          continue;
        deliver(*member, info(level).start);
        member->set_in(level, true);
      }
      if (level == Level::kRun) resumption_.hand_out_states();
      settle();
      if (level == Level::kRun) record_->open();
      if (level == Level::kValidation && validation_modes_ == Modes::kEval && !context_.vetoed_)
        eval_mode_ = evaluate(*model_);
      if (level < Level::kBatch) record_->loop_metrics().start_waiting();
    });
  } catch (...) {
    end(level, true);
    throw;
  }
  context_.started_ = true;
  return !context_.vetoed_;
}

void Loop::end(Level level, bool unwinding) {
  if (!is_open(level)) return;
  if (unwinding) announce_failure(nullptr);
  while (is_open(level)) {
    const Level innermost = open_.back();
    if (innermost == Level::kBatch && context_.cancelled_ == Cancel::kBatch && !heeded_ &&
        !unwinding) {
      keep_error([] {
        TORCH_CHECK(false,
                    "A callback cancelled the batch, but the loop went on regardless. Check ",
                    "batch.cancelled(), or use batch.backward(loss) and batch.step().");
      });
    }
    keep_error([&] { record_ending(innermost); });
    const auto members = roster_->members;
    deliver_ends(*members, innermost);
    keep_error([&] { settle(); });
    // What joined during the last end event is owed one too.
    if (innermost == Level::kRun && members != roster_->members) continue;
    keep_error([&] { record_end(innermost); });
    exit(innermost);
    // A level that the end of an outer one cuts short is no place to rest.
    if (innermost == level && level != Level::kRun && !context_.in_pass() && !context_.failed_ &&
        errors_.empty())
      keep_error([&] { rest(); });
  }
  report_errors(unwinding);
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

bool Loop::attempt(Action kind, torch::optim::Optimizer* optimizer,
                   absl::FunctionRef<void()> action) {
  const ActionEvents& events = kActions.at(static_cast<size_t>(kind));
  TORCH_CHECK(is_open(Level::kBatch), "The batch has ended.");
  if (optimizer != nullptr) account_.index_of(*optimizer);
  const bool is_step = kind == Action::kStep;
  if (is_step) account_.note_attempt();
  context_.sees_backward_ |= kind == Action::kBackward;
  if (is_cancelled(Cancel::kBatch)) return false;
  // A loop that gets as far as the step has run backward, through this class or not.
  context_.gradients_pending_ |= is_step;
  const absl::Cleanup restore = [this, acting = context_.acting_, stepping = is_stepping_] {
    context_.acting_ = acting;
    is_stepping_ = stepping;
  };
  if (optimizer != nullptr) context_.acting_ = optimizer;
  if (is_step) record_->loop_metrics().settle_gradients();
  bool done = false;
  guarded([&] {
    context_.vetoed_ = false;
    context_.may_veto_ = true;
    {
      const absl::Cleanup decided = [&] { context_.may_veto_ = false; };
      fire(events.before);
    }
    if (is_cancelled(Cancel::kBatch) || context_.vetoed_) {
      if (is_step) account_.note_step(optimizer, /*taken=*/false);
      return;
    }
    // Another optimizer may still hold what this batch has added.
    context_.gradients_pending_ = kind != Action::kZeroGrad ||
                                  (context_.gradients_pending_ && account_.optimizers().size() > 1);
    if (is_step) record_->loop_metrics().begin_step();
    is_stepping_ |= is_step;
    action();
    done = true;
    if (kind == Action::kBackward && context_.phase_ == Phase::kTrain)
      account_.note_backward(context_.loss_scale_);
    if (is_step) account_.note_step(optimizer, /*taken=*/true);
    if (kind == Action::kZeroGrad) account_.note_cleared(optimizer);
    if (events.after != nullptr) fire(events.after);
    // After the step, nothing is left that a cancellation should have stopped.
    heeded_ |= kind != Action::kBackward;
  });
  return done;
}

}  // namespace torchtap::internal
