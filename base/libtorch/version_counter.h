// See Reliance::kVersionCounter.

#ifndef TORCHTAP_BASE_LIBTORCH_VERSION_COUNTER_H_
#define TORCHTAP_BASE_LIBTORCH_VERSION_COUNTER_H_

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "torchtap/base/libtorch/reliance.h"

namespace torchtap::internal {

// Also that of the tensor's views. Precondition: it is no inference tensor, which has none.
inline void set_version(const at::Tensor& tensor, uint32_t version) {
  require(Reliance::kVersionCounter);
  c10::VariableVersion(tensor.unsafeGetTensorImpl()->version_counter()).set_version(version);
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_LIBTORCH_VERSION_COUNTER_H_
