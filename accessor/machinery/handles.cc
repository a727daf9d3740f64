#include "torchtap/accessor/machinery/handles.h"

#include <algorithm>

namespace torchtap::internal {

Handles handles_of(Module& module) { return Declarations<Handles>::of(module); }

const at::Tensor& tensor_in_use(const Handles& handles, const TensorDict::Item& entry) {
  const auto* label = std::ranges::find(handles.labels, entry.key());
  return label == handles.labels.end() ? entry.value()
                                       : *handles.tensors[label - handles.labels.begin()];
}

}  // namespace torchtap::internal
