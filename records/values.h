#ifndef TORCHTAP_RECORDS_VALUES_H_
#define TORCHTAP_RECORDS_VALUES_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "torchtap/records/step_record.h"

namespace torchtap::internal {

// Visits each number of a record that is a point of some series, in the order taken.
inline void for_each_value(
    const StepRecord& record,
    absl::FunctionRef<void(const Source&, const std::string& field, double value)> visit) {
  for (const Summary& summary : record.summaries) {
    const auto values = summary.stats.values();
    for (size_t i = 0; i < values.size(); ++i) {
      if ((record.fields >> i & 1) != 0) visit(summary.source, summary.field(i), values[i]);
    }
  }
  for (const auto& [source, value] : record.scalars) visit(source, source.name, value);
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_VALUES_H_
