#ifndef TORCHTAP_CALLBACKS_RECORDERS_PARAMETERS_H_
#define TORCHTAP_CALLBACKS_RECORDERS_PARAMETERS_H_

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/tree/selection.h"

namespace torchtap::internal {

struct OwnedParameter {
  size_t node;
  std::string name;
  at::Tensor tensor;
};

// The selected modules' own parameters, as they are now. A tied one comes once.
inline std::vector<OwnedParameter> parameters_in(const Selection& selection) {
  std::vector<OwnedParameter> found;
  std::set<const c10::TensorImpl*> seen;
  for (size_t i = 0; i < selection.size(); ++i) {
    for (const auto& item : parameters_of(*selection[i].module)) {
      if (item->defined() && seen.insert(item->unsafeGetTensorImpl()).second) {
        found.push_back({selection.node(i), item.key(), item.value()});
      }
    }
  }
  return found;
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDERS_PARAMETERS_H_
