// For measurements that would need too much time or memory on all of a large tensor.

#ifndef TORCHTAP_RECORDS_STATS_SUBSET_H_
#define TORCHTAP_RECORDS_STATS_SUBSET_H_

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace torchtap::internal {

// A view of about `count` evenly spaced elements of a strided tensor, or of all if it has no more.
// It has the same dimensions, and `whole_dim` keeps its size. Tensors of one shape give the same
// elements.
inline at::Tensor subset_of(const at::Tensor& tensor, int64_t count, int64_t whole_dim = -1) {
  at::Tensor part = tensor.detach();
  for (int64_t dim = 0; dim < part.dim() && part.numel() > count; ++dim) {
    // An odd stride does not fall into step with a layout whose sizes are powers of two.
    const int64_t stride = ((part.numel() + count - 1) / count) | 1;
    if (dim != whole_dim) part = part.slice(dim, 0, part.size(dim), stride);
  }
  return part;
}

// The same in one dimension. Where it can, it spreads over all rows and all columns, and tensors
// then give the same elements only if they have the same strides too.
inline at::Tensor flat_subset_of(const at::Tensor& tensor, int64_t count) {
  const bool is_dense = tensor.is_non_overlapping_and_dense();
  return subset_of(is_dense ? tensor.detach().as_strided({tensor.numel()}, {1}) : tensor, count)
      .flatten();
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_SUBSET_H_
