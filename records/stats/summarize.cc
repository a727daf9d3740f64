#include "torchtap/records/stats/summarize.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "torchtap/records/stats/internal/dense_values.h"
#include "torchtap/records/stats/internal/kernels.h"
#include "torchtap/records/stats/internal/parallel.h"
#include "torchtap/records/stats/on_device.h"

namespace torchtap {
namespace {

using internal::Depth;
using internal::Element;
using internal::kChunk;
using internal::Moments;
using internal::Tally;

Element element_of(at::ScalarType type) {
  if (type == at::kFloat) return Element::kFloat;
  if (type == at::kDouble) return Element::kDouble;
  return type == at::kHalf ? Element::kHalf : Element::kBFloat16;
}

// Reads the values once. Doubles cannot have their slots counted.
Tally tally_on_cpu(const at::Tensor& values, bool takes_moments, bool counts_slots,
                   double divisor = 1) {
  const Element element = element_of(values.scalar_type());
  const auto* data = static_cast<const char*>(values.const_data_ptr());
  const int64_t size = values.numel();
  if (size <= kChunk && !counts_slots)
    return {internal::summarize_array(element, data, size, nullptr)};

  // Fixed chunks, merged in order, make the result independent of the thread count.
  std::vector<Moments> chunks((size + kChunk - 1) / kChunk);
  Tally total = {{}, std::vector<int64_t>(counts_slots ? internal::kNumCounters : 0)};
  std::mutex mutex;
  internal::for_each_chunk(size, [&](int64_t begin, int64_t end) {
    constexpr int64_t kChunksForACounter = (int64_t{1} << 31) / kChunk;
    for (int64_t i = begin; i < end;) {
      std::optional<internal::SlotCounts> slots;
      if (counts_slots) slots.emplace().divisor = static_cast<float>(divisor);
      for (const int64_t last = std::min(end, i + kChunksForACounter); i < last; ++i) {
        const char* chunk = data + (i * kChunk * values.element_size());
        const size_t count = std::min(kChunk, size - (i * kChunk));
        if (takes_moments) {
          chunks[i] = internal::summarize_array(element, chunk, count, slots ? &*slots : nullptr);
        } else if (slots) {
          internal::count_slots(element, chunk, count, *slots);
        }
      }
      const std::scoped_lock lock(mutex);
      if (slots) slots->add_to(total.counters.data());
    }
  });
  for (const Moments& chunk : chunks) total.moments.merge(chunk);
  return total;
}

internal::Measured measure_on_cpu(const at::Tensor& tensor, internal::MeasureOptions options,
                                  bool takes_moments) {
  const internal::DenseValues dense(tensor);
  const bool bins = options.depth == Depth::kHistogram;
  if (dense.is_plain() && (!bins || dense.values.scalar_type() != at::kDouble))
    return finish(tally_on_cpu(dense.values, takes_moments, bins, options.divisor), dense.unread);
  Tally total = {{}, std::vector<int64_t>(bins ? internal::kNumCounters : 0)};
  dense.for_each_piece([&](const at::Tensor& piece) {
    if (takes_moments) total.moments.merge(tally_on_cpu(piece, true, false).moments);
    if (!bins) return;
    const Tally slots = tally_on_cpu(internal::floats_to_bin(piece, options.divisor), false, true);
    std::ranges::transform(total.counters, slots.counters, total.counters.begin(), std::plus());
  });
  return finish(total, dense.unread);
}

void check_real(const at::Tensor& tensor) {
  TORCH_CHECK(!tensor.defined() || !tensor.is_complex(),
              "Cannot summarize a complex tensor. Pass its abs(), or its view_as_real().");
}

bool is_on_a_device(const at::Tensor& tensor) { return tensor.defined() && !tensor.is_cpu(); }

}  // namespace

namespace internal {

Measured measure(const at::Tensor& tensor, MeasureOptions options) {
  if (is_on_a_device(tensor)) return fetch(measure_on_device({&tensor, 1}, options)[0]);
  return measure_on_cpu(tensor, options, true);
}

double sum_of_squares(const at::Tensor& tensor) {
  const DenseValues dense(tensor);
  const at::Tensor& values = dense.values;
  if (values.scalar_type() == at::kFloat && dense.is_plain()) {
    // clang and gcc mangle const_data_ptr<T> of LibTorch 2.10 differently.
    const double sum =
        sum_squares(static_cast<const float*>(values.const_data_ptr()), values.numel());
    // Outside this range, squares may have overflowed or vanished in a float.
    if (sum > 1e-20 && sum < 1e30) return sum * static_cast<double>(dense.unread.repeats);
  }
  const TensorStats stats = measure_on_cpu(tensor, {}, true).stats;
  if (stats.nans > 0) return NAN;
  return stats.infs > 0 ? HUGE_VAL : stats.l2 * stats.l2;
}

double sum_of_first_squares(const at::Tensor& tensor, int64_t count) {
  if (tensor.layout() != at::kStrided || !tensor.is_non_overlapping_and_dense() ||
      tensor._is_zerotensor())
    return sum_of_squares(tensor);
  count = std::min(count, tensor.numel());
  if (tensor.scalar_type() == at::kFloat) {
    const double sum = sum_squares(static_cast<const float*>(tensor.const_data_ptr()), count);
    if (std::isfinite(sum)) return sum;
  }
  return sum_of_squares(tensor.detach().as_strided({count}, {1}));
}

}  // namespace internal

TensorStats summarize(const at::Tensor& tensor) {
  check_real(tensor);
  return internal::measure(tensor, {}).stats;
}

Histogram make_histogram(const at::Tensor& tensor) {
  check_real(tensor);
  const internal::MeasureOptions options = {Depth::kHistogram};
  return (is_on_a_device(tensor) ? measure(tensor, options)
                                 : measure_on_cpu(tensor, options, false))
      .histogram.value_or(Histogram());
}

}  // namespace torchtap
