// Pieces of error messages.

#ifndef TORCHTAP_BASE_MESSAGES_H_
#define TORCHTAP_BASE_MESSAGES_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace torchtap::internal {

// "The nearest names are 'a', 'b'." for the three candidates nearest to `name`.
std::string nearest_names(std::string_view name, const std::vector<std::string>& candidates);

// "at line 2, column 5", then that line with a caret beneath the byte at `offset`.
std::string point_at(std::string_view text, size_t offset);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_MESSAGES_H_
