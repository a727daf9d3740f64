// The part of Loop that hands events to the callbacks, and keeps the errors that come back.

#include <exception>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/callbacks/loop/internal/levels.h"
#include "torchtap/callbacks/loop/internal/loop.h"
#include "torchtap/callbacks/recording/failures.h"

namespace torchtap::internal {
namespace {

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

void Loop::deliver(Member& member, Event event, bool is_starting_run) {
  const std::string* outer = std::exchange(context_.callback_name_, &member.name);
  ++delivering_;
  const absl::Cleanup done = [&] {
    --delivering_;
    context_.callback_name_ = outer;
  };
  Callback& callback = *member.callback;
  const Budget::Charge charge(callback.failures_ ? nullptr : budget_, Budget::kTraining);
  // An error at the start is a slip in the options, and nothing has been trained yet.
  if (!callback.failures_ || is_starting_run) return (callback.*event)(context_);
  try {
    (callback.*event)(context_);
  } catch (...) {
    callback.failures_->note_exception("a sample of " + member.name);
  }
}

// To those that have not had it yet. A guess is for the observers of tt::watch alone.
void Loop::deliver_starts(Level level) {
  const Level parent = level > Level::kBatch ? Level::kBatch : Level::kRun;
  context_.may_veto_ = level == Level::kValidation;
  const absl::Cleanup done = [&] { context_.may_veto_ = false; };
  const auto members = list_->members;
  for (const auto& member : *members) {
    if (member->removed || member->is_in(level) || (is_guess_ && !member->callback->failures_))
      continue;
    if (level != Level::kRun && (!member->is_in(parent) || member->callback->suspended())) continue;
    deliver(*member, info(level).start, /*is_starting_run=*/level == Level::kRun);
    member->set_in(level, true);
  }
}

void Loop::deliver_end(Member& member, Level level) {
  if (!member.is_in(level)) return;
  member.set_in(level, false);
  keep_error([&] { deliver(member, info(level).end); });
}

// Those that nest trade places, so that the first of them to start is the last to end.
void Loop::deliver_ends(const Members& members, Level level) {
  auto last = members.rbegin();
  for (const auto& member : members) {
    if (!member->nests) {
      deliver_end(*member, level);
      continue;
    }
    while (!(*last)->nests) ++last;
    deliver_end(**last++, level);
  }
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
  const auto members = list_->members;
  for (const auto& member : *members) {
    if (member->is_in(level) && !member->removed && !member->callback->suspended()) {
      deliver(*member, event);
    }
  }
  settle();
}

void Loop::join(std::shared_ptr<Member> member) {
  if (infers_) inferred_->forget_guess();  // The callback may be a Checkpointer.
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
    deliver(*member, &Callback::start_run, /*is_starting_run=*/true);
    member->set_in(Level::kRun, true);
    resumption_.hand_out_states();
  }
  if (delivering_ == 0 && context_.cancelled_ > announced_) {
    announced_ = context_.cancelled_;
    fire(&Callback::on_cancel);
  }
}

void Loop::announce_failure(const std::exception_ptr& error) {
  if (std::exchange(context_.progress_.failed, true)) return;
  context_.exception_ = error;
  const auto members = list_->members;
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

void Loop::report_errors(bool unwinding) {
  std::exception_ptr first;
  if (!unwinding && !errors_.empty()) {
    first = errors_.front();
    errors_.erase(errors_.begin());
    announce_failure(first);
  }
  for (const std::exception_ptr& error : std::exchange(errors_, {})) {
    list_->suppressed_errors.push_back(error);
    warn_suppressed(error);
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace torchtap::internal
