#include <cmath>
#include <random>

#include <ATen/Parallel.h>

#include "torchtap/records/stats/on_device.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

TensorStats on_device(const Tensor& t) {
  return internal::read_stats(internal::summarize_on_device(t).data_ptr<double>());
}

void expect_near(const TensorStats& actual, const TensorStats& expected) {
  for (size_t i = 0; i < TensorStats::kFields.size(); ++i) {
    const double want = expected.values()[i];
    const double got = actual.values()[i];
    EXPECT_TRUE(std::isnan(want) ? std::isnan(got) : std::abs(got - want) <= 1e-5 * std::abs(want))
        << TensorStats::kFields[i] << " is " << got << ", not " << want;
  }
}

void expect_matches_float64(const Tensor& tensor) {
  const Tensor all = tensor.to_dense().to(torch::kDouble).flatten();
  const Tensor x = all.masked_select(all.isfinite());
  const auto count = [](const Tensor& mask) { return mask.sum().item<int64_t>(); };
  TensorStats expected = {.count = all.numel(),
                          .zeros = count(all == 0),
                          .nans = count(all.isnan()),
                          .infs = count(all.isinf())};
  if (x.numel() > 0) {
    expected.mean = x.mean().item<double>();
    expected.min = x.min().item<double>();
    expected.max = x.max().item<double>();
    expected.l2 = x.norm().item<double>();
  }
  if (x.numel() > 1) expected.std = x.std().item<double>();
  expect_near(summarize(tensor), expected);
  expect_near(on_device(tensor), expected);
}

TEST(Summarize, CountsWhatIsNotFiniteAndLeavesItOut) {
  const Tensor x = floats({1, NAN, INFINITY, 3});
  expect_near(summarize(x), {4, 2, std::sqrt(2), 1, 3, std::sqrt(10), 0, 1, 1});
  EXPECT_EQ(make_histogram(x).count(), 2);
  expect_near(summarize(floats({NAN, NAN})), {.count = 2, .nans = 2});
  EXPECT_TRUE(std::isnan(make_histogram(floats({NAN})).quantile(0.5)));
}

TEST(Summarize, DoesNotOverflow) {
  EXPECT_NEAR(std::pow(summarize(floats({-300, 300}).to(torch::kHalf)).std, 2), 180000, 1e-6);
  for (const double size : {1e300, 1e-300}) {
    const Tensor x = floats({1, 3}).to(torch::kDouble) * size;
    const TensorStats expected = {2,    2 * size, std::sqrt(2) * size,
                                  size, 3 * size, std::sqrt(10) * size};
    expect_near(summarize(x), expected);
    expect_near(on_device(x), expected);
  }
}

TEST(Summarize, MatchesFloat64OnRandomSizesScalesOffsetsAndOutliers) {
  std::mt19937 random(1);
  torch::manual_seed(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random()) % limit; };
  const auto pick = [&](std::vector<double> choices) { return choices[random() % choices.size()]; };
  for (int i = 0; i < 400 && !HasFailure(); ++i) {
    const int64_t size = 1 + below(static_cast<int64_t>(pick({70, 9000, 40000})));
    Tensor x = torch::randn({size}, torch::kDouble);
    x = (random() % 4 == 0 ? x.relu() : x) + pick({0, 0, 1, 3, 1e3, -1e6});
    if (random() % 3 == 0)
      x[random() % 2 == 0 ? 0 : below(size)] = pick({1e8, NAN, HUGE_VAL, -HUGE_VAL});
    x *= pick({1, 1, 1e-42, 1e-25, 1e-12, 1e18, 1e30});
    const auto type = std::array{torch::kFloat, torch::kFloat, torch::kDouble, torch::kHalf,
                                 torch::kBFloat16}[random() % 5];
    SCOPED_TRACE(i);
    expect_matches_float64(x.to(type));
  }
  const Tensor centred = torch::randn({100000});
  expect_matches_float64(centred - centred.mean());
}

TEST(Summarize, TakesEveryLayoutAndDtype) {
  const Tensor x = torch::randn({3, 40, 5, 6}) * 20;
  for (const Tensor& t :
       {x.contiguous(at::MemoryFormat::ChannelsLast), x.transpose(0, 3), x.slice(1, 1, 30, 2), x[1],
        x[0].slice(2, 0, 1).expand({7, 40, 5, 9}), x.relu().to_sparse(),
        x[0][0].relu().to_sparse_csr(), x[0][0][0][0], x.slice(1, 0, 0), x._neg_view(),
        x.to(torch::kLong) * 1000000007, x.to(torch::kChar), x > 0, x.clone().requires_grad_()}) {
    expect_matches_float64(t);
    EXPECT_EQ(make_histogram(t).count(), t.numel());
    EXPECT_EQ(make_histogram(t),
              internal::read_histogram(internal::histogram_on_device(t).data_ptr<double>()));
  }
  EXPECT_ERROR(summarize(Tensor()), "undefined");
  EXPECT_ERROR(summarize(torch::complex(x, x)), "complex");
}

TEST(Summarize, DoesNotDependOnTheThreadCount) {
  const Tensor x = torch::randn({1000003});
  at::set_num_threads(1);
  const TensorStats one = summarize(x);
  const Histogram bins = make_histogram(x);
  at::set_num_threads(3);
  EXPECT_EQ(summarize(x).values(), one.values());
  EXPECT_EQ(make_histogram(x), bins);
  expect_matches_float64(x);
}

TEST(Summarize, PartsMergeIntoTheWhole) {
  const Tensor x = torch::randn({1000}) + 5;
  x[1] = NAN;
  TensorStats stats;
  Histogram bins;
  for (const Tensor& part : x.split_with_sizes({1, 1, 0, 300, 698})) {
    stats.merge(summarize(part));
    bins.merge(make_histogram(part));
  }
  expect_near(stats, summarize(x));
  EXPECT_EQ(bins, make_histogram(x));
}

TEST(Histogram, GivesQuantilesAndTheLossesOfHalfPrecision) {
  torch::manual_seed(2);
  const Tensor x = torch::randn({50000}).sign() * (torch::randn({50000}) * 9).exp();
  x.slice(0, 0, 4).copy_(floats({0, -0.0F, 65519, 65520}));
  const Histogram h = make_histogram(x);
  for (const double q : {0.01, 0.3, 0.7, 0.99})
    EXPECT_NEAR(h.quantile(q) / x.quantile(q).item<double>(), 1, 0.25);
  const Tensor half = x.to(torch::kHalf);
  EXPECT_DOUBLE_EQ(h.half_overflow_share(), half.isinf().mean(torch::kDouble).item<double>());
  EXPECT_DOUBLE_EQ(h.half_underflow_share(),
                   ((half == 0) & (x != 0)).mean(torch::kDouble).item<double>());
  const Histogram::Bin bin = make_histogram(floats({-1.3})).bins.at(0);
  EXPECT_EQ(bin.lower(), -1.5);
  EXPECT_EQ(bin.upper(), -1.25);
}

}  // namespace
}  // namespace torchtap
