// The shape of a model, as plain data that selectors match against. It refers to no module, so it
// also serves for recordings.

#ifndef TORCHTAP_TREE_MODULE_TREE_H_
#define TORCHTAP_TREE_MODULE_TREE_H_

#include <cstddef>
#include <string>
#include <vector>

namespace torchtap {

struct ModuleTree {
  // A shared module counts once for each path to it.
  static constexpr size_t kMaxNodes = size_t{1} << 20;
  static constexpr size_t kMaxDepth = 1024;

  struct Node {
    std::string name;  // As its parent knows it.
    std::string type;  // The class name, without namespace or `Impl`.
    size_t parent = 0;
    size_t first = 0;  // The first node of the same module: this one, unless it is shared.
    bool operator==(const Node&) const = default;
  };

  // The dotted name. The root's is empty.
  std::string path(size_t node) const;

  // Parents come before their children. Node 0 is the root, and its own parent.
  std::vector<Node> nodes;
};

}  // namespace torchtap

#endif  // TORCHTAP_TREE_MODULE_TREE_H_
