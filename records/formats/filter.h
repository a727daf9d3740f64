// Which part of a record file to read: some steps, and some modules.

#ifndef TORCHTAP_RECORDS_FORMATS_FILTER_H_
#define TORCHTAP_RECORDS_FORMATS_FILTER_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "torchtap/records/formats/record_reader.h"

namespace torchtap {

// "100:200" (without its end), "100:", ":200", one step, or nothing for all.
LoadOptions parse_steps(std::string_view text);

namespace internal {

// One point of one series. `source` is null for a metric.
struct StreamedValue {
  int64_t step;
  Phase phase;
  const Source* source;
  const std::string& field;
  double number;
};

// Streams at full resolution. An empty `sheet` selects every module and the metrics; any other
// selects modules alone.
class ValueStream {
 public:
  ValueStream(RecordReader& reader, const std::string& sheet, const LoadOptions& steps);

  // Visits the values of the next record, and returns its step. Nothing at the end.
  std::optional<int64_t> advance(absl::FunctionRef<void(const StreamedValue&)> visit);

 private:
  RecordReader& reader_;
  LoadOptions steps_;
  std::function<bool(size_t node, std::string_view op)> selected_;  // Empty for all.
  bool with_metrics_;
};

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_FILTER_H_
