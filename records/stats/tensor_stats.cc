#include "torchtap/records/stats/tensor_stats.h"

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

TensorStats to_stats(const Moments& m) {
  TensorStats stats = {
      .count = m.finite + m.nans + m.infs, .zeros = m.zeros, .nans = m.nans, .infs = m.infs};
  if (m.finite == 0) return stats;
  stats.mean = static_cast<double>(m.mean);
  stats.min = m.min;
  stats.max = m.max;
  stats.l2 = static_cast<double>(std::sqrt(m.squared_deviations + (m.mean * m.mean * m.finite)));
  if (m.finite > 1)
    stats.std = static_cast<double>(std::sqrt(m.squared_deviations / (m.finite - 1)));
  return stats;
}

Moments to_moments(const TensorStats& s) {
  const long double deviation = s.finite() > 1 ? s.std : 0;
  return {s.finite(), s.zeros, s.nans, s.infs, s.mean, deviation * deviation * (s.finite() - 1),
          s.min,      s.max};
}

// Accounts for the elements that DenseValues left out.
TensorStats complete(Moments m, int64_t repeats, int64_t zeros) {
  for (int64_t* count : {&m.finite, &m.zeros, &m.nans, &m.infs}) *count *= repeats;
  m.squared_deviations *= repeats;
  Moments total = {.finite = zeros, .zeros = zeros};
  if (zeros > 0) total.min = total.max = 0;
  total.merge(m);
  return to_stats(total);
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

std::array<double, TensorStats::kFields.size()> TensorStats::values() const {
  const auto real = [](int64_t n) { return static_cast<double>(n); };
  return {mean, std, min, max, l2, real(zeros), real(nans), real(infs), real(count)};
}

void TensorStats::merge(const TensorStats& other) {
  Moments total;
  total.merge(to_moments(*this));
  total.merge(to_moments(other));
  *this = to_stats(total);
}

void TensorStats::divide(double divisor) {
  for (double* field : {&mean, &std, &min, &max, &l2}) *field /= divisor;
}

TensorStats summarize(const at::Tensor& tensor) {
  if (tensor.defined() && !tensor.is_cpu()) {
    return internal::read_stats(internal::summarize_on_device(tensor).cpu().data_ptr<double>());
  }
  const internal::DenseValues dense(tensor);
  return complete(summarize_on_cpu(dense.values), dense.repeats, dense.zeros);
}

}  // namespace torchtap
