#ifndef TORCHTAP_TREE_KNOWN_OPERATORS_H_
#define TORCHTAP_TREE_KNOWN_OPERATORS_H_

#include <string_view>

namespace torchtap::internal {

// Throws, with the nearest names, unless this program has such an operator. Any tap passes.
void check_operator(std::string_view text);

}  // namespace torchtap::internal

#endif  // TORCHTAP_TREE_KNOWN_OPERATORS_H_
