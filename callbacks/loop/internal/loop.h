// The state of one run, and the delivery of its events. The public scopes are thin guards on it.

#ifndef TORCHTAP_CALLBACKS_LOOP_INTERNAL_LOOP_H_
#define TORCHTAP_CALLBACKS_LOOP_INTERNAL_LOOP_H_

#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "torchtap/base/last_words.h"
#include "torchtap/base/thread_number.h"
#include "torchtap/callbacks/loop/callback_list.h"
#include "torchtap/callbacks/loop/context.h"
#include "torchtap/callbacks/loop/direct_calls.h"
#include "torchtap/callbacks/loop/internal/inferred_scopes.h"
#include "torchtap/callbacks/loop/internal/list_state.h"
#include "torchtap/callbacks/loop/internal/loop_metrics.h"
#include "torchtap/callbacks/loop/resumption.h"
#include "torchtap/callbacks/recording/run_record.h"

namespace torchtap::internal {

class Loop final : public DirectCallListener,
                   public LastWords,
                   public std::enable_shared_from_this<Loop> {
 public:
  using Event = void (Callback::*)(Context&);

  Loop(std::shared_ptr<ListState> list, std::shared_ptr<torch::nn::Module> model,
       const RunOptions& options);
  ~Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  Context& context() { return context_; }
  CallbackList& callbacks() { return callbacks_; }
  RunRecord& record() { return *record_; }
  LoopMetrics& metrics() { return metrics_; }
  // The metric is the loss divided by `scale`.
  void set_loss(const at::Tensor& loss, double weight, double scale);
  void set_loss_scale(double scale);
  void set_batches_in_epoch(std::optional<int64_t> count) { context_.batches_in_epoch_ = count; }

  // For the next validation pass.
  void set_validation_modes(Modes modes) { validation_modes_ = modes; }

  // For a scope of the program's. Fires the start events, and returns false if one vetoed. If one
  // throws, the level is ended.
  bool begin(Level level);
  // Fires every end event that is owed, for inner levels too. Throws the first error from them,
  // unless another is under way.
  void end(Level level, bool unwinding);
  bool is_open(Level level) const;

  // Runs `action` inside a level of the batch.
  void within(Level level, absl::FunctionRef<void()> action);
  // For the batch's functions. Runs `action` between its events, unless it is vetoed or the batch
  // is cancelled. A step without an optimizer stands for all of them.
  bool attempt(const TrainingCall& call, absl::FunctionRef<void()> action);
  void on_direct_call(const TrainingCall& call, absl::FunctionRef<void()> proceed) override;
  void on_loss(const LossCall& call) override;
  std::pair<const Context*, uint64_t> context_and_recency() override;

  void say_last_words() override;

  // It is an error if a batch is cancelled and the loop never asks.
  bool is_cancelled(Cancel what);
  // The program has been told whether the run or an epoch is cancelled.
  void note_asked() { resumption_.note_asked(); }

  // For changes to the list during a run. They take effect once no event is being delivered.
  void join(std::shared_ptr<Member> member);
  void leave(std::shared_ptr<Member> member);

 private:
  friend class InferredScopes;

  // For InferredScopes.
  void begin_guess(Level level, bool is_late);
  void confirm();
  void withdraw(Level level);
  void note_work();
  bool is_own_thread() const {
    return thread_.load(std::memory_order_relaxed) == this_thread_number();
  }
  bool is_under_way(TrainingCall::Kind kind) const { return (calls_under_way_ & 1U << kind) != 0; }

  // In loop_delivery.cc.
  void deliver_starts(Level level);
  void deliver(Member& member, Event event, bool is_starting_run = false);
  void deliver_end(Member& member, Level level);
  void deliver_ends(const Members& members, Level level);
  void fire(Event event);
  void settle();
  void announce_failure(const std::exception_ptr& error);
  void guarded(absl::FunctionRef<void()> action);
  void keep_error(absl::FunctionRef<void()> action);
  void report_errors(bool unwinding);

  // In loop_steps.cc.
  void listen_on_this_thread();
  bool covers(const TrainingCall& call);
  bool belongs_to_run(const TrainingCall& call);
  bool perform(const TrainingCall& call, absl::FunctionRef<void()> action);
  bool is_allowed(Event before);
  void note_done(const TrainingCall& call);
  void notice_unseen_steps(bool is_clearing = false);

  bool open(Level level);
  void check_may_begin(Level level) const;
  void enter(Level level);
  void record_start(Level level);
  void record_ending(Level level);
  void record_end(Level level);
  void exit(Level level);
  void rest();

  std::shared_ptr<ListState> list_;
  CallbackList callbacks_;
  std::shared_ptr<torch::nn::Module> model_;
  StepAccount account_;
  Context context_;
  Resumption resumption_{context_, *list_};
  std::shared_ptr<RunRecord> record_;
  Budget* const budget_ = record_->budget().get();
  LoopMetrics metrics_{context_, record_->log()};
  std::vector<Level> open_;
  Members joining_, leaving_;
  int delivering_ = 0;
  std::vector<std::exception_ptr> errors_;  // From end events, waiting to be thrown.
  Cancel announced_ = Cancel::kNothing;
  // The loop has asked whether this batch is cancelled, or has stepped although it was.
  bool knows_of_cancellation_ = false, has_ignored_cancellation_ = false;
  unsigned calls_under_way_ = 0;      // A bit for each kind of TrainingCall.
  std::atomic<uint64_t> thread_ = 0;  // Whose direct calls are the run's.
  Modes validation_modes_ = Modes::kAsTheyAre;
  std::shared_ptr<void> eval_mode_;
  std::atomic<uint64_t> recency_ = 0;

  const std::shared_ptr<Failures> failures_ = record_->failures();
  const double first_loss_scale_;
  const bool may_infer_;
  std::unique_ptr<InferredScopes> inferred_;
  std::atomic<bool> infers_ = false, has_ended_ = false;
  bool is_guess_ = false, has_trained_ = false;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_LOOP_INTERNAL_LOOP_H_
