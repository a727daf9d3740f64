// How the records of the ranks of a job become one.

#ifndef TORCHTAP_RECORDS_REDUCER_H_
#define TORCHTAP_RECORDS_REDUCER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtap/records/metric.h"
#include "torchtap/records/step_record.h"

namespace torchtap {

// Every rank makes the same calls.
class Reducer {
 public:
  // What one rank adds to a step. It holds the values of all the recorders that sampled the batch,
  // with their trees laid end to end: the nodes of the second follow those of the first.
  struct Share {
    StepRecord record;
    int64_t interval = 1;  // The sampling interval that its overhead budget asks for.
    // In the result: the rank and position of the earliest summary that is not all finite.
    std::optional<std::pair<int, Source>> first_non_finite = std::nullopt;
    // In the result: the same for every such summary, the earliest first.
    std::vector<std::pair<int, Source>> all_non_finite = {};
    // Those of earlier batches, which travel with this one.
    std::vector<MetricRecord> metrics = {};
  };

  virtual ~Reducer() = default;
  virtual int rank() const = 0;
  // Reducers of one group talk through one channel, so a run needs only one of them.
  virtual const void* group() const { return this; }
  // Throws on every rank unless their `setup` texts are equal. Returns the largest `first_step`.
  virtual int64_t start(const std::string& setup, int64_t first_step) = 0;
  // Returns the same on every rank.
  virtual Share reduce(const Share& share) = 0;
  // For metrics that have no sampled batch to travel with. By default each rank keeps its own.
  virtual std::vector<MetricRecord> reduce_metrics(const std::vector<MetricRecord>& own) {
    return own;
  }
  // The largest of the ranks' numbers. Throws on every rank unless they ask the same question.
  virtual int64_t largest(const std::string& question, int64_t own) { return start(question, own); }
  virtual void finish() = 0;
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_REDUCER_H_
