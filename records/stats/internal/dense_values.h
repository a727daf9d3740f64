#ifndef TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_
#define TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace torchtap::internal {

// A tensor's elements in no particular order: each element of `values` `repeats` times, and
// `zeros` zeros more. `values` fills one run of memory, and is float, double, half or bfloat16. It
// is the tensor itself wherever that will do.
struct DenseValues {
  // Throws for a tensor that has no real values to read.
  explicit DenseValues(const at::Tensor& tensor);

  at::Tensor values;
  int64_t repeats = 1;
  int64_t zeros = 0;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_
