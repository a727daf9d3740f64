#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_PLAIN_TENSOR_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_PLAIN_TENSOR_H_

#include <ATen/core/Tensor.h>

namespace torchtap::internal {

// Whether it is dense and real, so that any operator takes it.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_meta() && !tensor.is_complex() && !tensor.is_quantized();
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_PLAIN_TENSOR_H_
