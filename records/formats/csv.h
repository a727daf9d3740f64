// Writes a record file as CSV, a row for each point.

#ifndef TORCHTAP_RECORDS_FORMATS_CSV_H_
#define TORCHTAP_RECORDS_FORMATS_CSV_H_

#include <iosfwd>
#include <string>

#include "torchtap/records/formats/filter.h"

namespace torchtap {

// Streams at full resolution. An empty `sheet` selects every module, and the metrics.
void write_csv(RecordReader& reader, const std::string& sheet, const LoadOptions& steps,
               std::ostream& out);

namespace internal {
void write_csv(ValueStream& values, std::ostream& out);
}  // namespace internal

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_CSV_H_
