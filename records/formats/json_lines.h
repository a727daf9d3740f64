// Writes a record file as JSON Lines: an object for each point, with the keys of the CSV's columns,
// and one for each finding.

#ifndef TORCHTAP_RECORDS_FORMATS_JSON_LINES_H_
#define TORCHTAP_RECORDS_FORMATS_JSON_LINES_H_

#include <iosfwd>
#include <string>

#include "torchtap/records/formats/filter.h"

namespace torchtap {

// As `write_csv`. A value that is not finite is the string "NaN", "Infinity" or "-Infinity".
void write_json_lines(RecordReader& reader, const std::string& sheet, const LoadOptions& steps,
                      std::ostream& out);

namespace internal {
void write_json_lines(ValueStream& values, std::ostream& out);
}  // namespace internal

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_JSON_LINES_H_
