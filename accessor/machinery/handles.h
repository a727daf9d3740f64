// The C++ members through which a module's `forward` reads its registered tensors.

#ifndef TORCHTAP_ACCESSOR_MACHINERY_HANDLES_H_
#define TORCHTAP_ACCESSOR_MACHINERY_HANDLES_H_

#include <set>
#include <string>
#include <string_view>
#include <type_traits>

#include <c10/util/SmallVector.h>

#include "torchtap/accessor/machinery/declarations.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/hooks/tensor_fields.h"

namespace torchtap::internal {

struct Handles {
  void add(std::string_view label, at::Tensor& member) {
    tensors.insert(tensors.begin() + labels.size(), &member);
    labels.push_back(label);
  }

  // The first `labels.size()` tensors have a label.
  TensorRefs tensors;
  c10::SmallVector<std::string_view, 8> labels;
  // Some lie in containers, so their addresses may change.
  bool movable = false;
  // The module reads its registry, and needs no member.
  bool reads_registry = false;
};

template <typename... Members>
void add_members(Handles& handles, std::string_view names, Members&... members) {
  const auto add = [&]<typename T>(T& member) {
    static_assert(!std::is_const_v<T>, "TORCHTAP_MEMBERS cannot rebind a const member");
    const std::string_view label = take_label(names);
    if constexpr (std::is_same_v<T, at::Tensor>) {
      handles.add(label, member);
    } else {
      collect_tensors(member, handles.tensors);
      handles.movable = true;
    }
  };
  (add(members), ...);
}

// Empty for a class that is neither a stock layer nor declared.
Handles handles_of(Module& module);

// The tensor that `forward` uses for a registered name. It differs from the registry's after an
// assignment to the member, which is how LibTorch users tie weights.
const at::Tensor& tensor_in_use(const Handles& handles, const TensorDict::Item& entry);

// Lives beside a module: the names that a hook reads from its registry, which so need no member.
struct ReadFromRegistry {
  std::set<std::string> names;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_ACCESSOR_MACHINERY_HANDLES_H_
