#ifndef TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_
#define TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_

#include <cstdint>
#include <functional>

#include <ATen/core/Tensor.h>

#include "torchtap/records/stats/tally.h"

namespace torchtap::internal {

// A tensor's elements in no particular order. A complex one stands for its magnitudes.
//
// Kernels take *plain* values, which fill one run of memory and are float, double, half or
// bfloat16. Other values must be copied first. That is done piece by piece, so that a summary needs
// little memory however large its tensor is.
class DenseValues {
 public:
  static constexpr int64_t kPieceSize = int64_t{1} << 20;

  // Throws for a tensor that has no values to read.
  explicit DenseValues(const at::Tensor& tensor);

  bool is_plain() const;
  // Each piece is plain, has one dimension, and has from 1 to kPieceSize elements.
  void for_each_piece(const std::function<void(const at::Tensor&)>& visit) const;

  at::Tensor values;  // The tensor itself wherever that will do.
  Unread unread;
};

// The values divided by `divisor`, as floats. A finite double stays finite, and zero or not zero.
at::Tensor floats_to_bin(const at::Tensor& values, double divisor);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_INTERNAL_DENSE_VALUES_H_
