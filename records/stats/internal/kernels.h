// The vectorized loops, dispatched at run time. They know nothing of tensors.

#ifndef TORCHTAP_RECORDS_STATS_INTERNAL_KERNELS_H_
#define TORCHTAP_RECORDS_STATS_INTERNAL_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "torchtap/records/histogram.h"
#include "torchtap/records/moments.h"

namespace torchtap::internal {

enum class Element : uint8_t { kFloat, kDouble, kHalf, kBFloat16 };

Moments summarize_array(Element element, const void* data, size_t size);

double sum_squares(const float* data, size_t size);

// A float's slot is its top bits: the sign, the exponent, and two bits of the mantissa. Both
// zeros are in slot 0.
inline constexpr int kSlotShift = Histogram::kIgnoredBits;
inline constexpr size_t kNumSlots = size_t{1} << (32 - kSlotShift);

// After the slots come two more counters.
inline constexpr size_t kZeroCounter = kNumSlots;
inline constexpr size_t kHalfOverflowCounter = kNumSlots + 1;  // Finite, but infinite as a half.
inline constexpr size_t kNumCounters = kNumSlots + 2;
inline constexpr float kHalfOverflow = 65520;

// Adds to `counters`. Precondition: `size` is below 2^32.
void count_slots(const float* data, size_t size, int64_t* counters);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_INTERNAL_KERNELS_H_
