// The metrics that a run takes by itself: the loss, the learning rates, the gradient norm and the
// times.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_LOOP_METRICS_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_LOOP_METRICS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "torchtap/callbacks/context.h"
#include "torchtap/callbacks/run_record/gradient_norm.h"
#include "torchtap/callbacks/run_record/metric_log.h"

namespace torchtap::internal {

class LoopMetrics {
 public:
  using Clock = std::chrono::steady_clock;

  LoopMetrics(const Context& context, MetricLog& log) : context_(context), log_(log) {}

  // The gradient norm is taken on every so many training batches, or on none for 0.
  void begin_batch(int64_t gradient_norm_every);
  // The latest of a batch counts. It is divided by `scale`.
  void set_loss(const at::Tensor& loss, double weight, double scale);
  // A schedule may move the rates before or after the optimizer's step. They are read when the
  // batch begins, and again at each point that is known to come before the step.
  void read_rates();
  // When the loop asks for a step, and when the callbacks have agreed to it.
  void settle_gradients();
  void begin_step();
  void add_loading(Clock::duration time) { loading_ += time; }
  // Before the batch's end events, and after them.
  void log_values();
  void log_times();
  // What the loop does between batches counts as waiting for data, from here on.
  void start_waiting() { waiting_since_ = Clock::now(); }
  void stop() { norm_.reset(); }

  Clock::time_point batch_start() const { return batch_start_; }

 private:
  const Context& context_;
  MetricLog& log_;
  std::variant<std::monostate, double, OnDevice<double>> loss_;
  double loss_weight_ = 1;
  struct Rates {
    std::vector<double> of_groups;
    bool exist = true, are_final = false;
  };
  std::vector<Rates> rates_;  // For each optimizer.
  int64_t divisor_ = 0;       // Of the gradients, once a step has settled it.
  std::optional<GradientNorm> norm_;
  size_t optimized_ = 0;
  Clock::time_point waiting_since_, batch_start_;
  Clock::duration loading_ = {};
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_LOOP_METRICS_H_
