// The report tool's flags, checked against each other.

#ifndef TORCHTAP_TOOLS_REPORT_FLAGS_H_
#define TORCHTAP_TOOLS_REPORT_FLAGS_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "torchtap/records/formats/filter.h"

namespace torchtap {

enum class Format : uint8_t { kTable, kHtml, kCsv, kJsonLines };

struct ReportFlags {
  std::vector<std::filesystem::path> runs;  // As they were given.
  Format format;
  std::string out;
  internal::ValueFilter filter;
  bool log_scale, compare, follow, fail_on_findings;
  double tolerance;
};

// Throws, with the flag's name, if one would have no effect.
ReportFlags read_report_flags(const std::vector<std::string>& arguments);

}  // namespace torchtap

#endif  // TORCHTAP_TOOLS_REPORT_FLAGS_H_
