#include "torchtap/records/stats/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>

#include <ATen/ops/cat.h>

#include "torchtap/records/stats/internal/dense_values.h"
#include "torchtap/records/stats/internal/kernels.h"
#include "torchtap/records/stats/internal/parallel.h"
#include "torchtap/records/stats/on_device.h"

namespace torchtap {
namespace {

using internal::kHalfOverflowCounter;
using internal::kNumCounters;
using internal::kNumSlots;
using internal::kSlotShift;
using internal::kZeroCounter;
using Counters = std::array<int64_t, kNumCounters>;

// The inner edge of positive bin `slot + 1`.
double edge(int32_t slot) {
  return slot >= Histogram::kMaxIndex ? 0x1p128 : std::bit_cast<float>(slot << kSlotShift);
}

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

double share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

namespace internal {

at::Tensor histogram_on_device(const at::Tensor& tensor) {
  const DenseValues dense(tensor);
  const at::Tensor x = as_floats(dense.values).detach().reshape({-1});
  const at::Tensor bits = x.view(at::kInt).masked_fill(x.eq(0), 0);
  const at::Tensor slots =
      bits.bitwise_right_shift(kSlotShift).bitwise_and(int64_t{kNumSlots - 1}).to(at::kLong);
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

double Histogram::Bin::lower() const {
  if (index == 0) return 0;
  return index > 0 ? edge(index - 1) : -edge(-index);
}

double Histogram::Bin::upper() const { return 0 - Bin{-index}.lower(); }

int64_t Histogram::count() const {
  int64_t total = 0;
  for (const Bin& bin : bins) total += bin.count;
  return total;
}

double Histogram::quantile(double q) const {
  TORCH_CHECK(q >= 0 && q <= 1, "A quantile must be from 0 to 1, not ", q, ".");
  double rank = q * static_cast<double>(count());
  for (const Bin& bin : bins) {
    const auto size = static_cast<double>(bin.count);
    if (rank <= size) return std::lerp(bin.lower(), bin.upper(), rank / size);
    rank -= size;
  }
  return std::numeric_limits<double>::quiet_NaN();
}

double Histogram::half_overflow_share() const { return share(half_overflows, count()); }

double Histogram::half_underflow_share() const {
  int64_t lost = 0;
  for (const Bin& bin : bins) {
    if (bin.index != 0 && edge(std::abs(bin.index)) <= 0x1p-25) lost += bin.count;
  }
  return share(lost, count());
}

void Histogram::merge(const Histogram& other) {
  std::map<int32_t, int64_t> counts;
  for (const Bin& bin : bins) counts[bin.index] += bin.count;
  for (const Bin& bin : other.bins) counts[bin.index] += bin.count;
  half_overflows += other.half_overflows;
  bins.clear();
  for (const auto& [index, count] : counts) bins.push_back({index, count});
}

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
