// Tensors that are hard to summarize in single precision, and a float64 oracle for them.

#ifndef TORCHTAP_TESTS_CUDA_CASES_H_
#define TORCHTAP_TESTS_CUDA_CASES_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "torchtap/records/tensor_stats.h"

namespace torchtap::cases {

// Random sizes, offsets, scales, outliers and masks, in every floating dtype.
inline std::vector<at::Tensor> hard_tensors(int count) {
  std::mt19937 random(1);
  at::manual_seed(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random()) % limit; };
  const auto pick = [&](std::vector<double> choices) { return choices[random() % choices.size()]; };
  std::vector<at::Tensor> all;
  for (int i = 0; i < count; ++i) {
    const int64_t size = 1 + below(static_cast<int64_t>(pick({70, 9000, 40000})));
    at::Tensor x = at::randn({size}, at::kDouble);
    x = (random() % 4 == 0 ? x.relu() : x) + pick({0, 0, 1, 3, 1e3, -1e6});
    if (random() % 3 == 0) {
      x[random() % 2 == 0 ? 0 : below(size)] = pick({1e8, -1e8, NAN, HUGE_VAL, -HUGE_VAL});
    } else if (random() % 4 == 0) {
      x.masked_fill_(at::rand({size}).lt(pick({0.5, 0.99})), pick({NAN, -HUGE_VAL}));
    }
    x *= pick({1, 1, 1e-42, 1e-25, 1e-12, 1e18, 1e30, 8e37});
    all.push_back(x.to(
        std::array{at::kFloat, at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}[random() % 5]));
  }
  return all;
}

inline TensorStats in_float64(const at::Tensor& tensor) {
  const at::Tensor all = tensor.to_dense().to(at::kDouble).flatten();
  const at::Tensor x = all.masked_select(all.isfinite());
  const auto count = [](const at::Tensor& mask) { return mask.sum().item<int64_t>(); };
  TensorStats stats = {.count = all.numel(),
                       .zeros = count(all == 0),
                       .nans = count(all.isnan()),
                       .infs = count(all.isinf())};
  if (x.numel() == 0) return stats;
  stats.mean = x.mean().item<double>();
  stats.min = x.min().item<double>();
  stats.max = x.max().item<double>();
  stats.l2 = x.norm().item<double>();
  if (x.numel() > 1) stats.std = stats.min == stats.max ? 0 : x.std().item<double>();
  return stats;
}

// Empty if every field is within 1e-5, relative. The mean is measured against the root mean
// square. In single precision, subnormal values may be off by their last bit.
inline std::string difference(const TensorStats& got, const TensorStats& want, bool is_single) {
  for (size_t i = 0; i < TensorStats::kFields.size(); ++i) {
    const std::string_view field = TensorStats::kFields[i];
    const double a = got.values()[i];
    const double b = want.values()[i];
    const double root = std::sqrt(std::max<int64_t>(want.finite(), 1));
    double allowed = 1e-5 * (field == "mean" ? want.l2 / root : std::abs(b));
    if (is_single) allowed += 3e-45 * (field == "l2" ? root : 1);
    if (std::isnan(b) ? !std::isnan(a) : !(std::abs(a - b) <= allowed))
      return c10::str(field, " is ", a, ", not ", b, " (", a - b, ")");
  }
  return "";
}

}  // namespace torchtap::cases

#endif  // TORCHTAP_TESTS_CUDA_CASES_H_
