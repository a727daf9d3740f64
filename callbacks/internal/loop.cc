#include "torchtap/callbacks/internal/loop.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/callbacks/torch_calls.h"

namespace torchtap::internal {
namespace {

struct LevelInfo {
  const char* name;
  Loop::Event start, end;
};

constexpr std::array<LevelInfo, 6> kLevels = {{
    {"run", &Callback::start_run, &Callback::end_run},
    {"epoch", &Callback::start_epoch, &Callback::end_epoch},
    {"validation", &Callback::start_validation, &Callback::end_validation},
    {"batch", &Callback::start_batch, &Callback::end_batch},
    {"forward pass", &Callback::start_forward, &Callback::end_forward},
    {"loss", &Callback::start_loss, &Callback::end_loss},
}};

struct ActionEvents {
  Loop::Event before, after;
};

constexpr std::array<ActionEvents, 3> kActions = {{
    {&Callback::before_backward, &Callback::after_backward},
    {&Callback::before_step, &Callback::after_step},
    {&Callback::before_zero_grad, nullptr},
}};

const LevelInfo& info(Level level) { return kLevels.at(static_cast<size_t>(level)); }

void warn_suppressed(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& e) {
    TORCH_WARN("A callback threw while another error was under way: ", e.what());
  } catch (...) {
    TORCH_WARN("A callback threw while another error was under way.");
  }
}

}  // namespace

Loop::Loop(std::shared_ptr<Roster> roster, torch::nn::Module& model, const RunOptions& options)
    : roster_(std::move(roster)), callbacks_(roster_) {
  TORCH_CHECK(roster_->loop == nullptr, "This CallbackList is already in a run. End that first.");
  TORCH_CHECK(options.first_step() >= 0, "first_step must not be negative, and is ",
              options.first_step(), ".");
  set_loss_scale(options.loss_scale());
  context_.model_ = &model;
  context_.optimizer_ = options.optimizer();
  context_.step_ = options.first_step();
  record_ = std::make_shared<RunRecord>(context_, roster_->setup, options.states_first_step());
  context_.record_ = record_.get();
  context_.log_ = &record_->log();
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
  record_->loop_metrics().set_loss(loss, weight, scale);
  context_.loss_ = loss;
}

bool Loop::is_open(Level level) const { return std::ranges::count(open_, level) > 0; }

bool Loop::is_cancelled(Cancel what) {
  heeded_ |= context_.cancelled_ != Cancel::kNothing;
  return context_.cancelled_ >= what;
}

void Loop::deliver(Member& member, Event event) {
  const std::string* outer = std::exchange(context_.callback_name_, &member.name);
  ++delivering_;
  const absl::Cleanup done = [&] {
    --delivering_;
    context_.callback_name_ = outer;
  };
  (*member.callback.*event)(context_);
}

void Loop::deliver_end(Member& member, Level level) {
  if (!member.is_in(level)) return;
  member.set_in(level, false);
  keep_error([&] { deliver(member, info(level).end); });
}

void Loop::keep_error(absl::FunctionRef<void()> action) {
  try {
    action();
  } catch (...) {
    errors_.push_back(std::current_exception());
  }
}

// To the callbacks that saw the start of the current batch, or else of the run.
void Loop::fire(Event event) {
  const Level level = is_open(Level::kBatch) ? Level::kBatch : Level::kRun;
  const auto members = roster_->members;
  for (const auto& member : *members) {
    if (member->is_in(level) && !member->removed && !member->callback->suspended()) {
      deliver(*member, event);
    }
  }
  settle();
}

void Loop::join(std::shared_ptr<Member> member) {
  joining_.push_back(std::move(member));
  settle();
}

void Loop::leave(std::shared_ptr<Member> member) {
  leaving_.push_back(std::move(member));
  settle();
}

void Loop::settle() {
  while (delivering_ == 0 && !(joining_.empty() && leaving_.empty())) {
    for (const auto& member : std::exchange(leaving_, {})) {
      for (size_t i = kLevels.size(); i-- > 0;) deliver_end(*member, static_cast<Level>(i));
    }
    if (joining_.empty()) continue;
    const auto member = joining_.front();
    joining_.erase(joining_.begin());
    if (member->removed || !is_open(Level::kRun)) continue;
    deliver(*member, &Callback::start_run);
    member->set_in(Level::kRun, true);
  }
  if (delivering_ == 0 && context_.cancelled_ > announced_) {
    announced_ = context_.cancelled_;
    fire(&Callback::on_cancel);
  }
}

void Loop::announce_failure(const std::exception_ptr& error) {
  if (std::exchange(context_.failed_, true)) return;
  context_.exception_ = error;
  const auto members = roster_->members;
  for (const auto& member : *members) {
    if (!member->is_in(Level::kRun) || member->callback->suspended()) continue;
    keep_error([&] { deliver(*member, &Callback::on_exception); });
  }
}

void Loop::guarded(absl::FunctionRef<void()> action) {
  try {
    action();
  } catch (...) {
    announce_failure(std::current_exception());
    throw;
  }
}

void Loop::check_may_begin(Level level) const {
  const char* name = info(level).name;
  if (level == Level::kRun) return;
  TORCH_CHECK(!open_.empty(), "Cannot start a ", name, ": the run has ended.");
  TORCH_CHECK(open_.back() < level, "Cannot start a ", name, " inside a ", info(open_.back()).name,
              ". Let that scope end first.");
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
    context_.train_batch_ = 0;
  } else if (level == Level::kValidation) {
    context_.phase_ = Phase::kValidation;
    context_.validation_batch_ = 0;
  } else if (level == Level::kBatch) {
    context_.in_batch_ = true;
    heeded_ = context_.gradients_pending_ = false;
  }
}

void Loop::record_start(Level level) {
  if (level == Level::kRun) record_->start();
  if (level == Level::kValidation) record_->begin_validation();
  if (level == Level::kBatch) record_->begin_batch();
}

void Loop::record_ending(Level level) {
  if (level == Level::kValidation) record_->ending_validation();
  if (level == Level::kBatch) record_->ending_batch();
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
    if (context_.cancelled_ != Cancel::kNothing && context_.gradients_pending_)
      clear_gradients(context_.model());
    if (context_.cancelled_ == Cancel::kBatch) announced_ = context_.cancelled_ = Cancel::kNothing;
    context_.in_batch_ = false;
    context_.loss_.reset();
    context_.step_ += training ? 1 : 0;
    ++(training ? context_.train_batch_ : context_.validation_batch_);
  }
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
      settle();
      if (level == Level::kRun) record_->open();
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
    for (const auto& member : *members) deliver_end(*member, innermost);
    keep_error([&] { settle(); });
    // What joined during the last end event is owed one too.
    if (innermost == Level::kRun && members != roster_->members) continue;
    keep_error([&] { record_end(innermost); });
    exit(innermost);
  }
  std::exception_ptr first;
  if (!unwinding && !errors_.empty()) {
    first = errors_.front();
    errors_.erase(errors_.begin());
    announce_failure(first);
  }
  for (const std::exception_ptr& error : std::exchange(errors_, {})) {
    roster_->suppressed_errors.push_back(error);
    warn_suppressed(error);
  }
  if (first) std::rethrow_exception(first);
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

bool Loop::attempt(Action kind, absl::FunctionRef<void()> action) {
  const ActionEvents& events = kActions.at(static_cast<size_t>(kind));
  TORCH_CHECK(is_open(Level::kBatch), "The batch has ended.");
  if (is_cancelled(Cancel::kBatch)) return false;
  // A loop that gets as far as the step has run backward, through this class or not.
  context_.gradients_pending_ |= kind == Action::kStep;
  bool done = false;
  guarded([&] {
    context_.vetoed_ = false;
    context_.may_veto_ = true;
    {
      const absl::Cleanup decided = [&] { context_.may_veto_ = false; };
      fire(events.before);
    }
    if (is_cancelled(Cancel::kBatch) || context_.vetoed_) return;
    context_.gradients_pending_ = kind != Action::kZeroGrad;
    if (kind == Action::kStep) record_->loop_metrics().read_rates();
    action();
    done = true;
    if (events.after != nullptr) fire(events.after);
    // After the step, nothing is left that a cancellation should have stopped.
    heeded_ |= kind != Action::kBackward;
  });
  return done;
}

}  // namespace torchtap::internal
