// Where a run's record goes as it is taken: a file, TensorBoard, or a place of your own.

#ifndef TORCHTAP_RECORDS_SINK_H_
#define TORCHTAP_RECORDS_SINK_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "torchtap/records/metric.h"
#include "torchtap/records/step_record.h"

namespace torchtap {

// Gets every record at full resolution, on the training thread or one that reads between batches.
// A run calls `start` once and `finish` once, and a later run may use the sink again.
class Sink {
 public:
  virtual ~Sink() = default;
  // Returns the step at which the run should start, so as to continue what the sink holds. Most
  // sinks return 0.
  virtual int64_t start(const ModuleTree& tree) = 0;
  // Before the settings, if the run starts at a step above 0 or has stated its first step. What the
  // sink holds from that step on is about to be replaced.
  virtual void rewind(int64_t /*step*/) {}
  // Before the first record. A run that fails before its first batch does not get this far.
  virtual void write_settings(const RunSettings& /*settings*/) {}
  // For each sampled batch of each recorder.
  virtual void write(std::shared_ptr<const StepRecord> record) = 0;
  // In the order of their steps. Those from a device or from several ranks come some batches late.
  virtual void write_metrics(const std::shared_ptr<const MetricRecord>& /*record*/) {}
  // For checkpoints. Returns a function, for any thread, that waits until all that the sink has
  // been given so far would outlast a crash.
  virtual std::function<void()> barrier() {
    return [] {};
  }
  // The processor time that threads of the sink's own have used in this run. It counts against an
  // overhead budget.
  virtual double thread_seconds() { return 0; }
  // Before `finish`, if an exception ends the run, or the program exits inside a batch.
  virtual void note_failure() {}
  virtual void finish(int64_t next_step) = 0;
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_SINK_H_
