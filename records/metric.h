// What belongs to the run and not to a module: its metrics and its settings.

#ifndef TORCHTAP_RECORDS_METRIC_H_
#define TORCHTAP_RECORDS_METRIC_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "torchtap/records/phase.h"

namespace torchtap {

struct Metric {
  // The metrics that a run records by itself. A further parameter group adds "/1", "/2"...
  static constexpr std::string_view kLoss = "loss";
  static constexpr std::string_view kAccuracy = "accuracy";
  static constexpr std::string_view kLearningRate = "learning_rate";
  static constexpr std::string_view kGradientNorm = "gradient_norm";
  static constexpr std::string_view kStepSeconds = "step_seconds";
  static constexpr std::string_view kDataSeconds = "data_seconds";
  // Under tt::watch: the time of its own work so far, as a share of the rest of the run's time.
  static constexpr std::string_view kWatchOverhead = "watch_overhead";
  // Whether the metric measures time, and so differs between two equal runs.
  static bool is_of_time(std::string_view name) {
    return name == kStepSeconds || name == kDataSeconds || name == kWatchOverhead;
  }

  // Becomes the weighted mean of both. A value of weight 0 plays no part, even a NaN.
  void merge(double other, double other_weight) {
    if (other_weight == 0) return;
    if (weight == 0) {
      value = other;
      weight = other_weight;
      return;
    }
    const long double sum = (static_cast<long double>(value) * weight) +
                            (static_cast<long double>(other) * other_weight);
    value = static_cast<double>(sum / (weight + other_weight));
    weight += other_weight;
  }

  std::string name;
  double value = 0;
  double weight = 1;
};

// The metrics of one training batch, or of one whole validation pass. Each name comes once.
struct MetricRecord {
  int64_t step = 0;
  Phase phase = Phase::kTrain;
  std::vector<Metric> metrics = {};
};

using RunSettings = std::map<std::string, std::string>;

// A run has these settings if it is checked, so that a reader knows what a lack of findings means.
inline constexpr const char* kHealthCheckSetting = "health_check";
inline constexpr const char* kNanTracerSetting = "nan_tracer";

enum class RunState : uint8_t {
  kUnknown,
  kRunning,
  kFinished,
  kFailed,  // An exception has ended it.
  kKilled,  // Its record just stops.
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_METRIC_H_
