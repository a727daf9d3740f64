// TensorBoard's events, as the payloads of frames.

#ifndef TORCHTAP_RECORDS_FORMATS_INTERNAL_EVENTS_H_
#define TORCHTAP_RECORDS_FORMATS_INTERNAL_EVENTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "torchtap/records/metric.h"
#include "torchtap/records/step_record.h"

namespace torchtap::internal::events {

// How the tags of a phase start. A run that resumes tells the phases apart by it.
inline std::string_view prefix(Phase phase) { return phase == Phase::kTrain ? "" : "validation."; }

double seconds_now();

std::string version();
// One of TensorBoard's loaders drops what it has read from this step on, except at a run's first.
std::string restart(int64_t step, double wall_time);

// Encodes the records of one file, in about the room that a record file takes. Histograms, and
// counts that have not changed, are written for every fourth sample.
class RecordEncoder {
 public:
  explicit RecordEncoder(ModuleTree tree) : tree_(std::move(tree)) {}

  std::string encode(const StepRecord& record, double wall_time);

 private:
  ModuleTree tree_;
  struct Seen {
    int64_t samples = 0;
    double latest = 0;
  };
  absl::flat_hash_map<std::string, Seen> seen_;  // By tag.
};

std::string encode(const MetricRecord& record, double wall_time);
std::string text(const std::string& tag, const std::vector<std::string>& lines, int64_t step,
                 double wall_time);

struct Position {
  int64_t step;
  Phase phase;
};
// Nothing unless the event holds numbers or text.
std::optional<Position> position_of(const std::string& payload);

}  // namespace torchtap::internal::events

#endif  // TORCHTAP_RECORDS_FORMATS_INTERNAL_EVENTS_H_
