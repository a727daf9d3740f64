
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <mutex>

#include <ATen/ops/cat.h>

#include "torchtap/records/stats/internal/dense_values.h"
#include "torchtap/records/stats/internal/kernels.h"
#include "torchtap/records/stats/internal/parallel.h"
#include "torchtap/records/stats/on_device.h"
#include "torchtap/records/stats/summarize.h"

namespace torchtap {
namespace {

using internal::kHalfOverflowCounter;
using internal::kNumCounters;
using internal::kNumSlots;
using internal::kZeroCounter;
using Counters = std::array<int64_t, kNumCounters>;

at::Tensor as_floats(const at::Tensor& values) {
  if (values.scalar_type() == at::kFloat) return values;
  const at::Tensor x = values.detach();
  if (x.scalar_type() != at::kDouble) return x.to(at::kFloat);
  using Limits = std::numeric_limits<float>;
  const at::Tensor size = x.abs();
  const at::Tensor in_range = size.clamp(Limits::denorm_min(), Limits::max()).copysign(x);
  return in_range.where(size.gt(0).logical_and(size.lt(INFINITY)), x).to(at::kFloat);
}

Histogram to_histogram(Counters counters, int64_t repeats, int64_t zeros) {
  constexpr size_t kNegative = kNumSlots / 2;
  counters[0] -= counters[kZeroCounter];
  Histogram result = {.bins = {}, .half_overflows = counters[kHalfOverflowCounter] * repeats};
  for (int32_t index = -Histogram::kMaxIndex; index <= Histogram::kMaxIndex; ++index) {
    const size_t slot = index < 0 ? kNegative - index - 1 : index - 1;
    const int64_t count =
        index == 0 ? (counters[kZeroCounter] * repeats) + zeros : counters[slot] * repeats;
    if (count > 0) result.bins.push_back({index, count});
  }
  return result;
}

}  // namespace

namespace internal {

at::Tensor histogram_on_device(const at::Tensor& tensor) {
  const DenseValues dense(tensor);
  const at::Tensor x = as_floats(dense.values).detach().reshape({-1});
  const at::Tensor bits = x.view(at::kInt).masked_fill(x.eq(0), 0);
  const at::Tensor slots = bits.bitwise_right_shift(internal::kSlotShift)
                               .bitwise_and(int64_t{kNumSlots - 1})
                               .to(at::kLong);
  const at::Tensor counts = x.new_zeros({kNumSlots}, at::kDouble);
  counts.index_add_(0, slots, counts.new_ones({1}).expand_as(slots));
  const at::Tensor overflows = x.abs().ge(kHalfOverflow).logical_and(x.abs().lt(INFINITY));
  return at::cat({counts, x.eq(0).sum(at::kDouble).view({1}), overflows.sum(at::kDouble).view({1}),
                  counts.new_full({1}, dense.repeats), counts.new_full({1}, dense.zeros)});
}

Histogram read_histogram(const double* result) {
  const auto count = [](double value) { return static_cast<int64_t>(value); };
  Counters counters{};
  std::transform(result, result + kNumCounters, counters.begin(), count);
  return to_histogram(counters, count(result[kNumCounters]), count(result[kNumCounters + 1]));
}

}  // namespace internal

Histogram make_histogram(const at::Tensor& tensor) {
  if (tensor.defined() && !tensor.is_cpu()) {
    return internal::read_histogram(internal::histogram_on_device(tensor).cpu().data_ptr<double>());
  }
  const internal::DenseValues dense(tensor);
  const at::Tensor values = as_floats(dense.values);
  // clang and gcc mangle const_data_ptr<T> of LibTorch 2.10 differently.
  const auto* data = static_cast<const float*>(values.const_data_ptr());
  Counters total{};
  std::mutex mutex;
  internal::for_each_chunk(values.numel(), [&](int64_t first_chunk, int64_t end_chunk) {
    const int64_t end = std::min(end_chunk * internal::kChunk, values.numel());
    constexpr int64_t kMostAtOnce = int64_t{1} << 31;
    Counters counters{};
    for (int64_t begin = first_chunk * internal::kChunk; begin < end; begin += kMostAtOnce) {
      internal::count_slots(data + begin, std::min(kMostAtOnce, end - begin), counters.data());
    }
    const std::scoped_lock lock(mutex);
    for (size_t i = 0; i < kNumCounters; ++i) total[i] += counters[i];
  });
  return to_histogram(total, dense.repeats, dense.zeros);
}

}  // namespace torchtap
