#include "torchtap/accessor/machinery/named_tensors.h"

#include "absl/container/flat_hash_set.h"
#include "torchtap/accessor/machinery/handles.h"
#include "torchtap/tree/path.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap::internal {

TensorMap named_tensors(const Module& root, const TensorChoice& choice) {
  const Snapshot model(root);
  TensorMap tensors;
  absl::flat_hash_set<const c10::TensorImpl*> seen;
  const auto add = [&](TensorDict& (*registry_of)(const Module&), bool all) {
    for (size_t node = 0; node < (choice.recurse ? model.modules.size() : 1); ++node) {
      const Handles handles = handles_of(*model.modules[node]);
      for (const TensorDict::Item& entry : registry_of(*model.modules[node])) {
        const at::Tensor& tensor = tensor_in_use(handles, entry);
        if (!tensor.defined() || !(all || tensor.requires_grad())) continue;
        if (choice.duplicates || seen.insert(tensor.unsafeGetTensorImpl()).second) {
          tensors.insert(join_names(model.tree.path(node), entry.key()), tensor);
        }
      }
    }
  };
  if (choice.parameters) add(parameters_of, choice.frozen);
  if (choice.buffers) add(buffers_of, true);
  return tensors;
}

}  // namespace torchtap::internal
