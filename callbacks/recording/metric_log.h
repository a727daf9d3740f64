// Gathers logged values into one record for each training batch and each validation pass.

#ifndef TORCHTAP_CALLBACKS_RECORDING_METRIC_LOG_H_
#define TORCHTAP_CALLBACKS_RECORDING_METRIC_LOG_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/records/metric.h"
#include "torchtap/records/stats/collector.h"

namespace torchtap::internal {

// A value goes into the open record. A closed record waits until `take`, and a value on a device
// until a collector has read it. Logging is for any thread, and the rest for the loop's.
class MetricLog {
 public:
  static constexpr size_t kMaxNames = 100000;
  static constexpr size_t kMaxNameBytes = size_t{16} << 20;  // Of all names, so that a frame fits.

  using Records = std::vector<std::shared_ptr<MetricRecord>>;

  // What the run supplies itself gives way to what the loop logs in the same record.
  enum class From : uint8_t { kLoop, kRun };

  // Both throw, and change nothing, if an argument is bad.
  void log(std::string_view name, double value, double weight, From from = From::kLoop);
  void log(std::string_view name, const at::Tensor& value, double weight, From from = From::kLoop);
  void log(std::string_view name, OnDevice<double> value, double weight, From from);
  // For the run's own metrics. A finite value leaves no trace.
  void log_unless_finite(std::string_view name, OnDevice<double> value);

  // Both begin a new open record.
  void close(int64_t step, Phase phase);
  void discard();
  // Takes over the closed records of another log.
  void adopt(MetricLog& other);
  // From now on, logging throws.
  void end();

  size_t num_on_device();
  void read_with(Collector& collector);
  // The closed records. Once their values have been fetched, `settle` makes them whole.
  Records take();
  static std::vector<MetricRecord> settle(const Records& records);

 private:
  struct Name {
    uint64_t record = 0;  // The latest that holds it, at `index`.
    size_t index = 0;
    From from = From::kRun;
  };
  struct Pending {
    std::shared_ptr<MetricRecord> record;
    size_t index;
    double weight;
    OnDevice<double> value;
    bool may_be_finite = true;
  };

  // Null if the value gives way.
  Metric* place(std::string_view name, double weight, From from);
  Name& add_name(std::string_view name, From from);
  void begin_record();

  std::mutex mutex_;
  absl::flat_hash_map<std::string, Name> names_;
  size_t own_names_ = 0, name_bytes_ = 0;
  uint64_t record_ = 1;
  std::shared_ptr<MetricRecord> open_ = std::make_shared<MetricRecord>();  // Null after `end`.
  std::vector<Pending> on_device_;
  Records closed_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_METRIC_LOG_H_
