// A model's tree at one moment, with the module at each node.

#ifndef TORCHTAP_TREE_SNAPSHOT_H_
#define TORCHTAP_TREE_SNAPSHOT_H_

#include <memory>
#include <string>
#include <vector>

#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/tree/module_tree.h"

namespace torchtap::internal {

// Whether the parent is known to use the tensors of that child without calling it.
bool is_never_called(const Module& parent, const std::string& name);

struct Snapshot {
  // Works on a root that no shared_ptr owns. Throws past the limits of ModuleTree.
  explicit Snapshot(const Module& root);

  bool is_first(size_t node) const { return tree.nodes[node].first == node; }

  bool is_never_called(size_t node) const;

  ModuleTree tree;
  std::vector<std::shared_ptr<Module>> modules;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_TREE_SNAPSHOT_H_
