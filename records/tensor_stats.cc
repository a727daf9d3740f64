#include "torchtap/records/tensor_stats.h"

#include <cmath>

#include "torchtap/records/moments.h"

namespace torchtap {
namespace {

using internal::Moments;

Moments to_moments(const TensorStats& s) {
  const long double deviation = s.finite() > 1 ? s.std : 0;
  return {s.finite(), s.zeros, s.nans, s.infs, s.mean, deviation * deviation * (s.finite() - 1),
          s.min,      s.max};
}

}  // namespace

TensorStats internal::to_stats(const Moments& m) {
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

std::array<double, TensorStats::kFields.size()> TensorStats::values() const {
  const auto real = [](int64_t n) { return static_cast<double>(n); };
  return {mean, std, min, max, l2, real(zeros), real(nans), real(infs), real(count)};
}

void TensorStats::merge(const TensorStats& other) {
  Moments total;
  total.merge(to_moments(*this));
  total.merge(to_moments(other));
  *this = internal::to_stats(total);
}

void TensorStats::divide(double divisor) {
  for (double* field : {&mean, &std, &min, &max, &l2}) *field /= divisor;
}

}  // namespace torchtap
