// Which part of a record file to read: some steps, and some modules.

#ifndef TORCHTAP_RECORDS_FORMATS_FILTER_H_
#define TORCHTAP_RECORDS_FORMATS_FILTER_H_

#include <functional>
#include <optional>
#include <set>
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

struct ValueFilter {
  // Empty for every module and the metrics. Any other selects modules alone.
  std::string sheet;
  LoadOptions steps;
  // Of modules and metrics. Empty for all. A metric that is named here comes in spite of a sheet.
  std::vector<std::string> fields = {};
  std::optional<Phase> phase = std::nullopt;
};

// Streams at full resolution.
class ValueStream {
 public:
  ValueStream(RecordReader& reader, ValueFilter filter);

  // Visits the values of the next record, and returns its step. Nothing at the end, where it throws
  // if a field of the filter has not come.
  std::optional<int64_t> advance(absl::FunctionRef<void(const StreamedValue&)> visit);

  // Those of the chosen steps and modules, so far.
  const std::vector<Finding>& findings() const { return findings_; }
  const RecordReader& reader() const { return reader_; }

 private:
  bool wants(const std::string& field, Phase phase);

  RecordReader& reader_;
  ValueFilter filter_;
  std::function<bool(size_t node, std::string_view op)> selected_;  // Empty for all.
  std::set<std::string> seen_;
  std::vector<Finding> findings_;
};

// Whether a finding is about a module that the sheet selects, or about an operator in one.
bool is_selected(const Finding& finding, const ModuleTree& tree, const std::string& sheet);

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_FILTER_H_
