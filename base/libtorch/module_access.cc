#include "torchtap/base/libtorch/module_access.h"

#include <vector>

#include <torch/nn/module.h>

#include "absl/container/flat_hash_set.h"
#include "torchtap/base/libtorch/private_member.h"

namespace torchtap::internal {

TORCHTAP_OPEN_MEMBER(Parameters, Module, TensorDict, parameters_);
TORCHTAP_OPEN_MEMBER(Buffers, Module, TensorDict, buffers_);
TORCHTAP_OPEN_MEMBER(Children, Module, ChildDict, children_);

TensorDict& parameters_of(const Module& module) { return open<Parameters>(module); }
TensorDict& buffers_of(const Module& module) { return open<Buffers>(module); }
ChildDict& children_of(const Module& module) { return open<Children>(module); }

std::weak_ptr<Module> owner_of(const Module& module) {
  return const_cast<Module&>(module).weak_from_this();
}

const std::type_info& type_of(const Module& module) { return typeid(module); }
bool is_training(const Module& module) { return module.is_training(); }

const void* mark(Module& module) {
  auto& text = const_cast<std::string&>(children_of(module).key_description());
  text.reserve(sizeof(std::string));
  return text.data();
}

const void* mark_of(const Module& module) { return children_of(module).key_description().data(); }

void for_each_module(Module& root, absl::FunctionRef<void(Module&)> visit) {
  absl::flat_hash_set<const Module*> seen = {&root};
  std::vector<Module*> queue = {&root};
  for (size_t next = 0; next < queue.size(); ++next) {
    visit(*queue[next]);
    for (const auto& child : children_of(*queue[next])) {
      if (child.value() && seen.insert(child->get()).second) queue.push_back(child->get());
    }
  }
}

}  // namespace torchtap::internal
