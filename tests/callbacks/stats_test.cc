#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include <ATen/Parallel.h>

#include "torchtap/records/stats/cuda/fused.h"
#include "torchtap/records/stats/on_device.h"
#include "torchtap/records/stats/summarize.h"
#include "torchtap/tests/cuda/cases.h"
#include "torchtap/tests/mock_device.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

using internal::Depth;
using internal::Measured;

Measured with_aten(const Tensor& t, internal::MeasureOptions options = {Depth::kHistogram}) {
  return fetch(measure_on_device({&t, 1}, options)[0]);
}

void expect_near(const TensorStats& actual, const TensorStats& expected) {
  EXPECT_EQ(cases::difference(actual, expected, /*is_single=*/false), "");
}

void expect_matches_float64(const Tensor& tensor) {
  const TensorStats expected = cases::in_float64(tensor);
  expect_near(summarize(tensor), expected);
  const Measured both = internal::measure(tensor, {Depth::kHistogram});
  expect_near(both.stats, expected);
  EXPECT_EQ(both.histogram, make_histogram(tensor));
  const Measured aten = with_aten(tensor);
  EXPECT_EQ(cases::difference(aten.stats, expected, /*is_single=*/true), "");
  EXPECT_EQ(aten.histogram, both.histogram);
  EXPECT_EQ(with_aten(tensor, {Depth::kHistogram, 3}).histogram,
            internal::measure(tensor, {Depth::kHistogram, 3}).histogram);
  const TensorStats counts = with_aten(tensor, {Depth::kCounts}).stats;
  EXPECT_EQ(std::tuple(counts.count, counts.nans, counts.infs),
            std::tuple(expected.count, expected.nans, expected.infs));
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
    expect_near(with_aten(x).stats, expected);
  }
}

TEST(Summarize, MatchesFloat64OnRandomSizesScalesOffsetsAndOutliers) {
  for (int i = 0; const Tensor& x : cases::hard_tensors(400)) {
    SCOPED_TRACE(c10::str(i++, " ", x.scalar_type()));
    expect_matches_float64(x);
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
  }
  EXPECT_ERROR(summarize(Tensor()), "undefined");
  EXPECT_ERROR(summarize(torch::complex(x, x)), "complex");
}

TEST(Summarize, TakesLargeTensorsInPieces) {
  const Tensor x = torch::randn({3, 1100, 1000}) + 7;
  x[2][5][8] = NAN;
  for (const Tensor& t : {x.slice(2, 1), x[0].to(torch::kDouble), x[1].mul(9).to(torch::kInt).t()})
    expect_matches_float64(t);
}

TEST(Summarize, KeepsASpreadOfAFewBitsAtAnyOffset) {
  for (const double offset : {0.1, 333.3, -7e6, 3e12}) {
    const Tensor constant = torch::full({9000}, offset);
    EXPECT_EQ(summarize(constant).std, 0);
    EXPECT_EQ(summarize(constant).mean, constant[0].item<double>());
    const Tensor x = torch::randint(3, {9000}).mul(2e-7).add(1).mul(offset);
    expect_near(summarize(x), cases::in_float64(x));
  }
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

namespace cuda = internal::cuda;

struct BlockOnCpu {
  void each_thread(auto work) const {
    for (int i = 0; i < cuda::kThreads; ++i) work(is_reversed ? cuda::kThreads - 1 - i : i);
  }
  template <typename T>
  static T add(T* address, T amount) {
    return std::exchange(*address, *address + amount);
  }
  static void fence() {}
  static float to_float(unsigned bits) { return std::bit_cast<float>(bits); }
  static unsigned to_bits(float x) { return std::bit_cast<unsigned>(x); }
  static float from_half(uint16_t bits) { return c10::Half(bits, c10::Half::from_bits()); }

  int index;
  bool is_reversed;
};

// Runs the CUDA kernel's source for the mock device, with its blocks in a random order.
class CudaKernel : public ::testing::Test {
 protected:
  CudaKernel() {
    use_fused_kernel(mock::kDevice.type(),
                     cuda::make_fused_kernel([this](cuda::Launch launch, c10::Stream /*stream*/) {
                       ++launches_;
                       launch.divisor *= fault_;
                       std::vector<int> order(launch.blocks);
                       std::iota(order.begin(), order.end(), 0);
                       std::ranges::shuffle(order, random_);
                       for (const int index : order) {
                         cuda::Shared shared = {};
                         std::memset(shared.counters, 0x5a, sizeof(shared.counters));
                         cuda::Kernel<BlockOnCpu>::run({index, random_() % 2 == 0}, launch, shared);
                       }
                     }));
  }
  ~CudaKernel() override { internal::use_fused_kernel(mock::kDevice.type(), nullptr); }

  std::mt19937 random_{1};
  int launches_ = 0;
  float fault_ = 1;
};

TEST_F(CudaKernel, MatchesFloat64AndTakesManyTensorsInOneLaunch) {
  std::vector<Tensor> tensors = cases::hard_tensors(300);
  std::erase_if(tensors, [](const Tensor& x) { return x.scalar_type() == at::kDouble; });
  tensors.push_back(torch::randn({4'300'000}) + 1e4);  // More blocks than threads.
  std::vector<Tensor> on_device(tensors.size());
  std::ranges::transform(tensors, on_device.begin(), [](auto& x) { return x.to(mock::kDevice); });
  summarize(on_device[0]);
  launches_ = 0;
  const auto results = internal::measure_on_device(on_device, {Depth::kHistogram, 4});
  EXPECT_EQ(launches_, 1);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Measured got = fetch(results[i]);
    EXPECT_EQ(cases::difference(got.stats, cases::in_float64(tensors[i]), true), "") << i;
    EXPECT_EQ(got.histogram, internal::measure(tensors[i], {Depth::kHistogram, 4}).histogram) << i;
  }
}

TEST_F(CudaKernel, GivesTheSameBitsInAnyOrderAndAtAnyAlignment) {
  const Tensor x = torch::randn({100001}).to(mock::kDevice).slice(0, 1);
  const TensorStats first = summarize(x);
  mock::next_step();
  EXPECT_EQ(summarize(x).values(), first.values());
  EXPECT_EQ(mock::kernels, 1);  // That which gathers the results.
  EXPECT_EQ(summarize(x.clone()).values(), first.values());
}

TEST_F(CudaKernel, ThatFailsItsCheckIsLeftWithAWarning) {
  fault_ = 2;
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(make_histogram(floats({1, 3}).to(mock::kDevice)), make_histogram(floats({1, 3})));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("differs from ATen's"));
  launches_ = 0;
  EXPECT_EQ(summarize(floats({1, 3}).to(mock::kDevice)).mean, 2);
  EXPECT_EQ(launches_, 0);
}

}  // namespace
}  // namespace torchtap
