#include "torchtap/tree/module_tree.h"

#include <string_view>

#include "absl/strings/str_join.h"

namespace torchtap {

std::string ModuleTree::path(size_t node) const {
  std::vector<std::string_view> names;
  for (; node != 0; node = nodes[node].parent) names.emplace_back(nodes[node].name);
  return absl::StrJoin(names.rbegin(), names.rend(), ".");
}

}  // namespace torchtap
