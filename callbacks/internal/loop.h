// The state of one run, and the delivery of its events. The public scopes are thin guards on it.

#ifndef TORCHTAP_CALLBACKS_INTERNAL_LOOP_H_
#define TORCHTAP_CALLBACKS_INTERNAL_LOOP_H_

#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "torchtap/callbacks/callback_list.h"
#include "torchtap/callbacks/context.h"
#include "torchtap/callbacks/internal/roster.h"
#include "torchtap/callbacks/resumption.h"
#include "torchtap/callbacks/run_record/run_record.h"

namespace torchtap::internal {

class Loop {
 public:
  using Event = void (Callback::*)(Context&);
  enum class Action { kBackward, kStep, kZeroGrad };

  Loop(std::shared_ptr<Roster> roster, std::shared_ptr<torch::nn::Module> model,
       const RunOptions& options);
  ~Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  Context& context() { return context_; }
  CallbackList& callbacks() { return callbacks_; }
  RunRecord& record() { return *record_; }
  // The metric is the loss divided by `scale`.
  void set_loss(const at::Tensor& loss, double weight, double scale);
  void set_loss_scale(double scale);
  void set_batches_in_epoch(std::optional<int64_t> count) { context_.batches_in_epoch_ = count; }

  // For the next validation pass.
  void set_validation_modes(Modes modes) { validation_modes_ = modes; }

  // Fires the start events, and returns false if one vetoed. If one throws, the level is ended.
  bool begin(Level level);
  // Fires every end event that is owed, for inner levels too. Throws the first error from them,
  // unless another is under way.
  void end(Level level, bool unwinding);
  bool is_open(Level level) const;

  // Runs `action` inside a level of the batch.
  void within(Level level, absl::FunctionRef<void()> action);
  // Runs `action` between its events, unless it is vetoed or the batch is cancelled. A null
  // optimizer stands for all.
  bool attempt(Action kind, torch::optim::Optimizer* optimizer, absl::FunctionRef<void()> action);

  // Asking counts as heeding: a cancellation that the loop never asks about is an error.
  bool is_cancelled(Cancel what);

  // For changes to the list during a run. They take effect once no event is being delivered.
  void join(std::shared_ptr<Member> member);
  void leave(std::shared_ptr<Member> member);

 private:
  // In loop_delivery.cc.
  void deliver(Member& member, Event event);
  void deliver_end(Member& member, Level level);
  void deliver_ends(const Members& members, Level level);
  void fire(Event event);
  void settle();
  void announce_failure(const std::exception_ptr& error);
  void guarded(absl::FunctionRef<void()> action);
  void keep_error(absl::FunctionRef<void()> action);
  void report_errors(bool unwinding);

  void check_may_begin(Level level) const;
  void enter(Level level);
  void record_start(Level level);
  void record_ending(Level level);
  void record_end(Level level);
  void exit(Level level);
  void rest();

  std::shared_ptr<Roster> roster_;
  CallbackList callbacks_;
  std::shared_ptr<torch::nn::Module> model_;
  StepAccount account_;
  Context context_;
  Resumption resumption_{context_, *roster_};
  std::shared_ptr<RunRecord> record_;
  std::vector<Level> open_;
  Members joining_, leaving_;
  int delivering_ = 0;
  std::vector<std::exception_ptr> errors_;  // From end events, waiting to be thrown.
  Cancel announced_ = Cancel::kNothing;
  bool heeded_ = false;
  bool is_stepping_ = false;  // What happens now is a closure's work.
  Modes validation_modes_ = Modes::kAsTheyAre;
  std::shared_ptr<void> eval_mode_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_INTERNAL_LOOP_H_
