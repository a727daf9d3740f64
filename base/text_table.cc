#include "torchtap/base/text_table.h"

#include <algorithm>
#include <ostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace torchtap::internal {

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](char c) { return absl::ascii_iscntrl(c); }, '?');
  return text;
}

std::ostream& operator<<(std::ostream& stream, const TextTable& table) {
  std::vector<int> widths(table.rows.at(0).size());
  for (const auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
    }
  }
  for (const auto& row : table.rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const bool is_number = i >= table.first_number && i < table.end_number;
      absl::StrAppendFormat(&line, "%*s  ", is_number ? widths[i] : -widths[i], printable(row[i]));
    }
    stream << absl::StripTrailingAsciiWhitespace(line) << "\n";
  }
  return stream;
}

}  // namespace torchtap::internal
