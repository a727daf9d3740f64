#include "torchtap/tree/snapshot.h"

#include <utility>

#include <c10/util/Type.h>

#include "absl/container/flat_hash_map.h"

namespace torchtap::internal {
namespace {

struct Walk {
  void visit(const std::shared_ptr<Module>& module, const std::string& name, size_t parent,
             size_t depth) {
    const size_t node = snapshot.modules.size();
    TORCH_CHECK(depth <= ModuleTree::kMaxDepth, "Modules are nested over ", ModuleTree::kMaxDepth,
                " deep at '", name, "'. Is a module registered inside itself?");
    TORCH_CHECK(node < ModuleTree::kMaxNodes, "The model has over ", ModuleTree::kMaxNodes,
                " paths to modules. Work on a part of it.");
    const size_t first = first_nodes.try_emplace(module.get(), node).first->second;
    snapshot.tree.nodes.push_back({name, class_name(type_of(*module)), parent, first});
    snapshot.modules.push_back(module);
    for (const auto& child : children_of(*module)) {
      if (child.value()) visit(child.value(), child.key(), node, depth + 1);
    }
  }

  Snapshot& snapshot;
  absl::flat_hash_map<const Module*, size_t> first_nodes;
};

}  // namespace

Snapshot::Snapshot(const Module& root) {
  const std::shared_ptr<Module> handle(owner_of(root).lock(), const_cast<Module*>(&root));
  Walk{*this, {}}.visit(handle, "", 0, 0);
}

bool is_never_called(const Module& parent, const std::string& name) {
  return name == "out_proj" &&
         c10::demangle(type_of(parent).name()).find("torch::nn::MultiheadAttentionImpl") !=
             std::string::npos;
}

bool Snapshot::is_never_called(size_t node) const {
  return internal::is_never_called(*modules[tree.nodes[node].parent], tree.nodes[node].name);
}

}  // namespace torchtap::internal
