#ifndef TORCHTAP_BASE_TEXT_TABLE_H_
#define TORCHTAP_BASE_TEXT_TABLE_H_

#include <cstddef>
#include <iosfwd>
#include <string>
#include <vector>

namespace torchtap::internal {

// Aligned columns for a terminal. All rows have one length.
struct TextTable {
  std::vector<std::vector<std::string>> rows;
  // This range of columns is aligned to the right.
  size_t first_number = 0, end_number = 0;
};

std::ostream& operator<<(std::ostream& stream, const TextTable& table);

// Replaces control characters, so that a name cannot steer the terminal.
std::string printable(std::string text);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_TEXT_TABLE_H_
