// The statistics kernels against plain loops in long double. It needs neither LibTorch nor
// GoogleTest, so that ./run can build it for other processors.

#include "torchtap/records/stats/internal/kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "hwy/base.h"
#include "hwy/targets.h"

namespace torchtap::internal {
namespace {

bool is_near(long double got, long double want) {
  return std::abs(got - want) <= 1e-5 * std::abs(want);
}

template <typename T>
bool is_right(Element element, const std::vector<float>& source) {
  std::vector<T> values(source.size());
  std::ranges::transform(source, values.begin(),
                         [](float x) { return hwy::ConvertScalarTo<T>(x); });
  Tally want = {{}, std::vector<int64_t>(kNumCounters)};
  for (const T each : values) {
    const auto x = hwy::ConvertScalarTo<float>(each);
    want.moments.merge(std::isfinite(x) ? Moments{1, x == 0, 0, 0, x, 0, x, x}
                                        : Moments{0, 0, std::isnan(x), std::isinf(x)});
    if (std::isfinite(x))
      ++want.counters[x == 0 ? kZeroCounter : std::bit_cast<uint32_t>(x) >> kSlotShift];
    want.counters[kHalfOverflowCounter] += std::isfinite(x) && std::abs(x) >= kHalfOverflow ? 1 : 0;
  }
  SlotCounts slots;
  const Moments got = summarize_array(element, values.data(), values.size(), &slots);
  std::vector<int64_t> counters(kNumCounters);
  slots.add_to(counters.data());
  for (const size_t sign : {size_t{0}, kNumSlots / 2})  // The slots of what is not finite.
    std::fill_n(&counters[sign + Histogram::kMaxIndex], 4, 0);
  const Moments& m = want.moments;
  const long double root_mean_square =
      std::sqrt((m.mean * m.mean) + (m.squared_deviations / std::max<int64_t>(m.finite, 1)));
  return got.finite == m.finite && got.zeros == m.zeros && got.nans == m.nans &&
         got.infs == m.infs && got.min == m.min && got.max == m.max &&
         std::abs(got.mean - m.mean) <= 1e-5 * root_mean_square &&
         is_near(got.squared_deviations, m.squared_deviations) &&
         (element == Element::kDouble || counters == want.counters);
}

int count_failures() {
  std::mt19937 random(1);
  const auto pick = [&](std::vector<float> choices) { return choices[random() % choices.size()]; };
  int failures = 0;
  for (int i = 0; i < 60; ++i) {
    std::vector<float> x(1 + (random() % (i % 2 == 0 ? 100 : 9000)));
    const float floor = pick({-9, 0});
    const float offset = pick({0, 0, 3, -1e4});
    const float scale = pick({1, 1, 1e-20, 1e25});
    for (float& each : x)
      each = (std::max(std::normal_distribution<float>()(random), floor) + offset) * scale;
    if (i % 3 == 0) x[random() % x.size()] = pick({NAN, INFINITY, -INFINITY, 1e8});
    const bool passes = is_right<float>(Element::kFloat, x) &&
                        is_right<double>(Element::kDouble, x) &&
                        is_right<hwy::bfloat16_t>(Element::kBFloat16, x) &&
                        (scale != 1 || is_right<hwy::float16_t>(Element::kHalf, x));
    if (!passes) std::printf("FAILED: case %d\n", i);
    failures += passes ? 0 : 1;
  }
  return failures;
}

}  // namespace
}  // namespace torchtap::internal

int main() {
  int failures = 0;
#ifdef HWY_COMPILE_ONLY_STATIC
  std::puts(hwy::TargetName(HWY_STATIC_TARGET));
  failures = torchtap::internal::count_failures();
#else
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (target != HWY_AVX3 && target != HWY_AVX2 && target != HWY_STATIC_TARGET) continue;
    std::puts(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    failures += torchtap::internal::count_failures();
  }
#endif
  return failures == 0 ? 0 : 1;
}
