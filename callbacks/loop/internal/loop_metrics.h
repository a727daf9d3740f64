// The metrics that a run takes by itself: the loss, the learning rates, the gradient norm and the
// times.

#ifndef TORCHTAP_CALLBACKS_LOOP_INTERNAL_LOOP_METRICS_H_
#define TORCHTAP_CALLBACKS_LOOP_INTERNAL_LOOP_METRICS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "torchtap/callbacks/loop/context.h"
#include "torchtap/callbacks/loop/internal/gradient_norm.h"
#include "torchtap/callbacks/loop/internal/number.h"
#include "torchtap/callbacks/recording/metric_log.h"

namespace torchtap::internal {

class LoopMetrics {
 public:
  using Clock = std::chrono::steady_clock;

  LoopMetrics(const Context& context, MetricLog& log) : context_(context), log_(log) {}

  // At the start of any batch. Returns the time.
  Clock::time_point start_clock();
  void begin_training_batch(bool wants_gradient_norm);
  // The latest of a batch counts. It is divided by `scale`.
  void set_loss(const at::Tensor& loss, double weight, double scale);
  // The optimizer's gradients are those of its step now. Only the first call of a batch counts.
  void settle_gradients(const torch::optim::Optimizer* optimizer, bool has_gradients = true);
  // When the callbacks have agreed to a step.
  void begin_step();
  void note_late_step(const torch::optim::Optimizer* optimizer, bool has_gradients);
  void note_cleared() {
    if (norm_) norm_->note_cleared();
  }
  // After a backward pass: whether a gradient is not finite, if that is known.
  std::optional<bool> check_gradients();
  void add_loading(Clock::duration time) { loading_ += time; }
  // Before the batch's end events, and after them.
  void log_values();
  void log_times();
  // In place of both, for a batch that is withdrawn.
  void withdraw();
  // What the loop does between batches counts as waiting for data, from here on.
  void start_waiting() { waiting_since_ = Clock::now(); }
  void stop() { norm_.reset(); }

 private:
  // A schedule may move the rates before or after the optimizer's step. They are read when the
  // batch begins, and again at each point that is known to come before the step.
  void read_rates();
  void settle_rates();
  double gradient_divisor();
  void with_norm(absl::FunctionRef<void()> action);

  const Context& context_;
  MetricLog& log_;
  Number loss_;
  double loss_weight_ = 1;
  struct Rates {
    std::vector<double> of_groups;
    bool exist = true, are_final = false;
  };
  std::vector<Rates> rates_;                             // For each optimizer.
  double divisor_ = 0;                                   // Of the gradients, once it is settled.
  std::vector<const torch::optim::Optimizer*> settled_;  // In this batch.
  std::optional<GradientNorm> norm_;
  size_t optimized_ = 0;
  Clock::time_point waiting_since_, batch_start_;
  Clock::duration loading_ = {};
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_LOOP_INTERNAL_LOOP_METRICS_H_
