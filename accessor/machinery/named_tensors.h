#ifndef TORCHTAP_ACCESSOR_MACHINERY_NAMED_TENSORS_H_
#define TORCHTAP_ACCESSOR_MACHINERY_NAMED_TENSORS_H_

#include "torchtap/accessor/tensor_map.h"
#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

struct TensorChoice {
  bool parameters = true;
  bool buffers = true;
  bool frozen = true;  // The parameters that need no gradient.
  bool duplicates = false;
  bool recurse = true;
};

// The defined tensors that `forward` uses, in the model's order: parameters, then buffers.
TensorMap named_tensors(const Module& root, const TensorChoice& choice);

}  // namespace torchtap::internal

#endif  // TORCHTAP_ACCESSOR_MACHINERY_NAMED_TENSORS_H_
