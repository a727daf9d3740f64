// The vectorized loops, dispatched at run time. They know nothing of tensors.

#ifndef TORCHTAP_RECORDS_STATS_INTERNAL_KERNELS_H_
#define TORCHTAP_RECORDS_STATS_INTERNAL_KERNELS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "torchtap/records/stats/tally.h"

namespace torchtap::internal {

enum class Element : uint8_t { kFloat, kDouble, kHalf, kBFloat16 };

// Counts fewer than 2^32 values, none of them a double.
struct SlotCounts {
  // Neighbours count in separate copies, so that equal values do not wait for each other.
  static constexpr size_t kCopies = 4;

  // To the counters of a Tally.
  void add_to(int64_t* counters) const;

  float divisor = 1;
  int64_t zeros = 0, half_overflows = 0;
  std::array<std::array<uint32_t, kCopies>, kNumSlots> slots = {};
};

// With `slots`, it counts each block while that is in the cache.
Moments summarize_array(Element element, const void* data, size_t size, SlotCounts* slots);
void count_slots(Element element, const void* data, size_t size, SlotCounts& slots);

double sum_squares(const float* data, size_t size);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_INTERNAL_KERNELS_H_
