// The record of one run. It owns the metrics, the result queue, the ranks and the sinks.
//
// The loop tells it when batches begin and end, and callbacks hand it requests. It calls neither
// back, except through a request's `then`. docs/architecture.md follows one value along the way.

#ifndef TORCHTAP_CALLBACKS_RECORDING_RUN_RECORD_H_
#define TORCHTAP_CALLBACKS_RECORDING_RUN_RECORD_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtap/callbacks/recording/internal/result_queue.h"
#include "torchtap/callbacks/recording/internal/sinks.h"
#include "torchtap/callbacks/recording/sample.h"
#include "torchtap/records/records.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace torchtap::internal {

class RunRecord {
 public:
  // `progress` must live until `end_run`. If `replaces` is true, the run starts at its present step
  // whatever the sinks hold, and replaces their data from there on.
  RunRecord(const Progress& progress, RecordSetup setup, bool replaces);

  // For the loop.
  //
  // Comes before the start_run events. Returns the step at which the run must start.
  int64_t start(torch::nn::Module& model, RunSettings settings);
  // Comes after them. The sinks are left alone until the first batch ends or a record comes, since
  // a Checkpointer may still join and move the step.
  void open();
  void begin_batch(std::chrono::steady_clock::time_point now);
  // Comes after the end_batch events, and before the batch's last metrics are logged.
  void send_requests();
  void end_batch();
  void begin_validation() { close_loose_metrics(); }
  void end_validation();
  void end_run();
  // On any thread, when the process is about to end: stores what is known, and finishes the sinks.
  // `closes_scope` is for a caller that has just logged the metrics of an open batch or pass.
  void end_before_exit(bool closes_scope);
  // Asked once for each training batch.
  enum class Norm : uint8_t { kNotWanted, kWanted, kNotAffordable };
  Norm gradient_norm_of_batch();

  // For callbacks.
  //
  // `setup` describes what must be the same on every rank. `next_step` follows the data that the
  // section keeps from earlier runs. Returns the step at which the run must start.
  int64_t add_section(const std::shared_ptr<Section>& section, const ModuleTree& tree,
                      const std::string& setup, int64_t next_step);
  // Fills in the step, the phase, the loss scale and the budget.
  std::shared_ptr<Sample> new_sample(Sample::Settings settings);
  void submit(Request request) {
    if (!progress_.is_withdrawn) queue_.add(std::move(request));
  }
  // Waits until every request has been answered. With ranks, all must call at the same point.
  void flush() { queue_.flush(ResultQueue::With::kRequestsOnly); }
  // It reaches the sinks if it comes before the first batch.
  void add_setting(const std::string& key, const std::string& value);
  // A finding of the run itself.
  void report(Finding finding);
  // The listener gets each record of metrics as it is stored, under the queue's lock.
  using MetricListener = std::function<void(const MetricRecord&)>;
  void listen(std::weak_ptr<MetricListener> listener) { listeners_.push_back(std::move(listener)); }
  // Recorders that keep to a budget also sample the training batches before this step.
  void sample_until(int64_t step) { sampled_until_ = step; }
  bool wants_sample() const {
    return progress_.phase == Phase::kTrain && progress_.step < sampled_until_;
  }
  MetricLog& log() { return log_; }
  const std::shared_ptr<Budget>& budget() const { return budget_; }
  TrainingStream& stream() const { return budget_->stream; }
  // Null outside tt::watch.
  const std::shared_ptr<Failures>& failures() const { return setup_.failures; }
  // Before the first batch of a run that has no ranks yet. Returns the step at which it must start.
  int64_t join_ranks(std::shared_ptr<Reducer> ranks);
  // Null without ranks.
  Reducer* ranks() const { return setup_.ranks.get(); }

  // For checkpoints.
  //
  // Before the first batch, when the step has been set anew: replaces the record from there on.
  void restart();
  // Hands every metric to the sinks. The result may be called on any thread, and waits until the
  // sinks have stored all that they have been given.
  std::function<void()> barrier();

  // For readers.
  //
  // As `Context::metric`.
  std::optional<double> latest_metric(std::string_view name, Phase phase);
  // The metrics that have been delivered so far. Reading them waits for nothing.
  Records metrics() const { return Records(metrics_); }
  // A copy of everything so far.
  Records records();

 private:
  int64_t add_sinks(const std::vector<std::shared_ptr<Sink>>& sinks, const Section* only,
                    const ModuleTree& tree, const std::string& setup, int64_t next_step);
  void open_sinks();
  void report_failures();
  void report_capture();
  void count_threads();
  void log_overhead(int64_t step);
  void close_loose_metrics();
  void close_inferred_step();
  void keep(const Section& section, StepRecord record);

  const Progress& progress_;
  RecordSetup setup_;
  bool replaces_;
  std::string setups_;  // Of the sections so far, for ranks that join.
  int64_t first_step_ = 0, sampled_until_ = 0;
  enum class State : uint8_t { kNew, kStarted, kOpen, kEnded } state_ = State::kNew;
  const Process process_;
  std::optional<ModuleTree> tree_;  // As the run's sinks know it.
  bool has_sinks_ = false;          // On rank 0.

  at::Tensor first_parameter_;  // It tells the device.
  bool has_reported_capture_ = false;
  std::optional<int64_t> overhead_step_;  // The latest that has that metric.

  const std::shared_ptr<Budget> budget_ = std::make_shared<Budget>();
  MetricLog log_;
  std::shared_ptr<SharedMeasurements> measurements_;  // Of the current batch.
  ResultQueue queue_;
  std::shared_ptr<Store> metrics_;
  std::vector<std::shared_ptr<Section>> sections_;
  std::vector<std::weak_ptr<MetricListener>> listeners_;
  Sinks sinks_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_RUN_RECORD_H_
