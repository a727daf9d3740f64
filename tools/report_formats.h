// What //tools:report computes, apart from its command line.

#ifndef TORCHTAP_TOOLS_REPORT_FORMATS_H_
#define TORCHTAP_TOOLS_REPORT_FORMATS_H_

#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

#include "torchtap/records/formats/record_reader.h"

namespace torchtap {

// "100:200" (without its end), "100:", ":200", one step, or nothing for all.
LoadOptions parse_steps(std::string_view text);

// Both stream at full resolution. An empty `sheet` selects every module.
void write_csv(RecordReader& reader, const std::string& sheet, const LoadOptions& steps,
               std::ostream& out);

// Describes the first value, in the order of computing, that differs by more than the relative
// `tolerance`. Steps that only one run sampled are passed over. Throws if nothing can be compared.
std::optional<std::string> first_divergence(RecordReader& a, RecordReader& b,
                                            const std::string& sheet, const LoadOptions& steps,
                                            double tolerance);

}  // namespace torchtap

#endif  // TORCHTAP_TOOLS_REPORT_FORMATS_H_
