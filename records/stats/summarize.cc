#include "torchtap/records/stats/summarize.h"

#include <cmath>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include "torchtap/records/stats/internal/dense_values.h"
#include "torchtap/records/stats/internal/kernels.h"
#include "torchtap/records/stats/internal/parallel.h"
#include "torchtap/records/stats/on_device.h"

namespace torchtap {
namespace {

using internal::Element;
using internal::Moments;

// Accounts for the elements that DenseValues left out.
TensorStats complete(Moments m, int64_t repeats, int64_t zeros) {
  for (int64_t* count : {&m.finite, &m.zeros, &m.nans, &m.infs}) *count *= repeats;
  m.squared_deviations *= repeats;
  Moments total = {.finite = zeros, .zeros = zeros};
  if (zeros > 0) total.min = total.max = 0;
  total.merge(m);
  return internal::to_stats(total);
}

Element element_of(at::ScalarType type) {
  if (type == at::kFloat) return Element::kFloat;
  if (type == at::kDouble) return Element::kDouble;
  return type == at::kHalf ? Element::kHalf : Element::kBFloat16;
}

Moments summarize_on_cpu(const at::Tensor& values) {
  // Fixed chunks, merged in order, make the result independent of the thread count.
  using internal::kChunk;
  const Element element = element_of(values.scalar_type());
  const auto* data = static_cast<const char*>(values.const_data_ptr());
  const int64_t size = values.numel();
  if (size <= kChunk) return internal::summarize_array(element, data, size);

  std::vector<Moments> chunks((size + kChunk - 1) / kChunk);
  internal::for_each_chunk(size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      chunks[i] = internal::summarize_array(element, data + (i * kChunk * values.element_size()),
                                            std::min(kChunk, size - (i * kChunk)));
    }
  });
  Moments total;
  for (const Moments& chunk : chunks) total.merge(chunk);
  return total;
}

}  // namespace

namespace internal {

double sum_of_squares(const at::Tensor& tensor) {
  const DenseValues dense(tensor);
  const at::Tensor& values = dense.values;
  if (values.scalar_type() == at::kFloat) {
    const double sum =
        sum_squares(static_cast<const float*>(values.const_data_ptr()), values.numel());
    // Outside this range, squares may have overflowed or vanished in a float.
    if (sum > 1e-20 && sum < 1e30) return sum * static_cast<double>(dense.repeats);
  }
  const TensorStats stats = complete(summarize_on_cpu(values), dense.repeats, dense.zeros);
  if (stats.nans > 0) return NAN;
  return stats.infs > 0 ? HUGE_VAL : stats.l2 * stats.l2;
}

at::Tensor summarize_on_device(const at::Tensor& tensor) {
  const DenseValues dense(tensor);
  const at::Tensor x = dense.values.detach().to(at::kDouble).reshape({-1});
  const auto number = [&](int64_t n) { return x.new_full({}, n); };
  std::vector<at::Tensor> parts = {number(dense.repeats), number(dense.zeros), number(x.numel())};
  if (x.numel() == 0) {
    parts.resize(11, number(0));
    return at::stack(parts);
  }
  const at::Tensor skip = x.abs().lt(INFINITY).logical_not();
  const at::Tensor finite = number(x.numel()) - skip.sum();
  const at::Tensor kept = x.masked_fill(skip, 0);
  // A power of two scales exactly, and keeps the squares in range.
  const at::Tensor scale = kept.abs().max().clamp_min(1e-300).log2().floor().clamp_max(1023).exp2();
  const at::Tensor scaled = kept / scale;
  const at::Tensor mean = scaled.sum() / finite;
  parts.insert(parts.end(),
               {finite, x.eq(0).sum(at::kDouble), x.isnan().sum(at::kDouble), scale, mean,
                (scaled - mean).masked_fill(skip, 0).square().sum(),
                x.masked_fill(skip, INFINITY).min(), x.masked_fill(skip, -INFINITY).max()});
  return at::stack(parts);
}

TensorStats read_stats(const double* result) {
  const auto count = [&](int i) { return static_cast<int64_t>(result[i]); };
  const long double scale = result[6];
  const Moments m = {count(3),          count(4),
                     count(5),          count(2) - count(3) - count(5),
                     result[7] * scale, result[8] * scale * scale,
                     result[9],         result[10]};
  return complete(m, count(0), count(1));
}

}  // namespace internal

TensorStats summarize(const at::Tensor& tensor) {
  if (tensor.defined() && !tensor.is_cpu()) {
    return internal::read_stats(internal::summarize_on_device(tensor).cpu().data_ptr<double>());
  }
  const internal::DenseValues dense(tensor);
  return complete(summarize_on_cpu(dense.values), dense.repeats, dense.zeros);
}

}  // namespace torchtap
