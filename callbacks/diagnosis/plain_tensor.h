#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_PLAIN_TENSOR_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_PLAIN_TENSOR_H_

#include <ATen/core/Tensor.h>

#include "torchtap/records/stats/subset.h"

namespace torchtap::internal {

// Holds no data, but keeps the tensor's address from being used again.
class WeakTensor {
 public:
  explicit WeakTensor(const at::Tensor& tensor = {}) : weak_(tensor.getIntrusivePtr()) {}
  // Undefined once it has died.
  at::Tensor lock() const { return at::Tensor(weak_.lock()); }

 private:
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> weak_;
};

// Whether it is dense and real, so that any operator takes it.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_meta() && !tensor.is_complex() && !tensor.is_quantized();
}

// A rule computes on no more of a tensor than this, so that an exam needs little memory.
inline constexpr int64_t kElementsExamined = int64_t{1} << 18;

// A copy, as floats, of up to twice `count` evenly spaced elements of such a tensor.
inline at::Tensor some_elements(const at::Tensor& tensor, int64_t count) {
  return flat_subset_of(tensor, 2 * count).to(at::kFloat, false, /*copy=*/true);
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_PLAIN_TENSOR_H_
