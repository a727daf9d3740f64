#include "torchtap/records/stats/tally.h"

#include <algorithm>

namespace torchtap::internal {
namespace {

Histogram to_histogram(const std::vector<int64_t>& counters, Unread unread) {
  const auto [repeats, zeros] = unread;
  Histogram result = {.bins = {}, .half_overflows = counters[kHalfOverflowCounter] * repeats};
  const auto add = [&](int32_t index, int64_t count) {
    if (count > 0) result.bins.push_back({index, count});
  };
  const int64_t* positive = counters.data();
  const int64_t* negative = positive + (kNumSlots / 2);
  for (int32_t i = Histogram::kMaxIndex; i > 0; --i) add(-i, negative[i - 1] * repeats);
  add(0, (counters[kZeroCounter] * repeats) + zeros);
  for (int32_t i = 1; i <= Histogram::kMaxIndex; ++i) add(i, positive[i - 1] * repeats);
  return result;
}

}  // namespace

Measured finish(const Tally& tally, Unread unread) {
  Moments read = tally.moments;
  for (int64_t* count : {&read.finite, &read.zeros, &read.nans, &read.infs})
    *count *= unread.repeats;
  read.squared_deviations *= unread.repeats;
  Moments total = {.finite = unread.zeros, .zeros = unread.zeros};
  if (unread.zeros > 0) total.min = total.max = 0;
  total.merge(read);
  if (tally.counters.empty()) return {to_stats(total), std::nullopt};
  return {to_stats(total), to_histogram(tally.counters, unread)};
}

}  // namespace torchtap::internal
