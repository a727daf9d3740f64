#ifndef TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_
#define TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_

#include <ATen/core/Tensor.h>

#include "torchtap/records/stats/tally.h"

namespace torchtap::internal {

// A tensor's elements in no particular order. `values` fills one run of memory, and is float,
// double, half or bfloat16. It is the tensor itself wherever that will do.
struct DenseValues {
  // Throws for a tensor that has no real values to read.
  explicit DenseValues(const at::Tensor& tensor);

  at::Tensor values;
  Unread unread;
};

// The values divided by `divisor`, as floats. A finite double stays finite, and zero or not zero.
at::Tensor floats_to_bin(const at::Tensor& values, double divisor);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_
