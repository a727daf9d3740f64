// Keeps the errors of a sink away from the training. See Note [Observers do not throw].

#ifndef TORCHTAP_CALLBACKS_WATCH_INTERNAL_TOLERANT_SINK_H_
#define TORCHTAP_CALLBACKS_WATCH_INTERNAL_TOLERANT_SINK_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "torchtap/callbacks/recording/failures.h"
#include "torchtap/records/sink.h"

namespace torchtap::internal {

// A writer outlasts a failed write by itself. What is left for this class is a writer that cannot
// start, as in a folder that cannot be made. It tries that again every second, and then tells the
// writer which steps it has missed.
class TolerantSink final : public Sink {
 public:
  TolerantSink(std::shared_ptr<Sink> sink, std::shared_ptr<Failures> failures)
      : sink_(std::move(sink)), failures_(std::move(failures)) {}

  int64_t start(const ModuleTree& tree) override;
  void rewind(int64_t step) override;
  void write_settings(const RunSettings& settings) override;
  void write(std::shared_ptr<const StepRecord> record) override;
  void write_metrics(const std::shared_ptr<const MetricRecord>& record) override;
  std::function<void()> barrier() override;
  double thread_seconds() override { return sink_->thread_seconds(); }
  void note_failure() override { sink_->note_failure(); }
  void finish(int64_t next_step) override;

 private:
  using Clock = std::chrono::steady_clock;

  bool attempt(absl::FunctionRef<void()> action) const;
  void open();
  void pass_on(int64_t step, absl::FunctionRef<void()> write);

  const std::shared_ptr<Sink> sink_;
  const std::shared_ptr<Failures> failures_;
  struct Run {
    ModuleTree tree;
    std::optional<int64_t> first_step = std::nullopt;
    std::optional<RunSettings> settings = std::nullopt;
    bool is_started = false, is_open = false;
    Clock::time_point tried_at = {};
    std::optional<std::pair<int64_t, int64_t>> missed = std::nullopt;  // The first and last step.
  } run_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_WATCH_INTERNAL_TOLERANT_SINK_H_
