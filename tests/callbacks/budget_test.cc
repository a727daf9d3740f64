// What tt::watch leaves out to keep to its budget, what it still finds, and the memory that it
// takes.

#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <c10/core/StreamGuard.h>

#include "torchtap/modules/modules.h"
#include "torchtap/tests/cuda/watched_loop.h"
#include "torchtap/tests/mock_device.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

using cases::Classifier;

std::filesystem::path new_folder() {
  const std::filesystem::path folder = std::filesystem::path(::testing::TempDir()) / "budget";
  std::filesystem::remove_all(folder);
  return folder;
}

RunScope start(Classifier& training, WatchOptions options) {
  return watch(*training.net, *training.optimizer, new_folder(), options.findings_to(nullptr));
}

template <typename Points>
std::vector<int64_t> steps_of(const Points& points) {
  std::vector<int64_t> steps;
  steps.reserve(points.size());
  for (const Point& point : points) steps.push_back(point.step);
  return steps;
}

const WatchOptions kNoBudget = WatchOptions().overhead_budget(1e-12);

TEST(Budget, SamplesGetWhatTheRestLeavesButNeverNothing) {
  using Price = internal::Budget::Price;
  EXPECT_DOUBLE_EQ((Price{.sample = 0.3, .rest = 0}).interval(0.01), 40);
  EXPECT_DOUBLE_EQ((Price{.sample = 0.3, .rest = 0.0025}).interval(0.01), 60);
  EXPECT_DOUBLE_EQ((Price{.sample = 0.3, .rest = 0.5}).interval(0.01), 120);
}

TEST(Budget, ABadGradientIsFoundAtItsStepWithoutTheNorm) {
  for (const c10::Device device : {c10::Device(at::kCPU), mock::kDevice}) {
    Classifier training(device, 64, 8);
    auto run = start(training, kNoBudget);
    for (int step = 0; step < 20; ++step) training.step();
    training.optimizer->zero_grad();
    (training.net->forward(torch::ones({8, 64}).to(device)) * 0).sqrt().sum().backward();
    training.optimizer->step();
    run.end();
    const Records records = run.records();
    EXPECT_THAT(steps_of(records.metric("gradient_norm")), ElementsAre(0, 1, 20));
    ASSERT_EQ(records.findings().size(), 1);
    EXPECT_EQ(records.findings()[0].step, 20);
    EXPECT_THAT(records.findings()[0].message, HasSubstr("non-finite gradient"));
    if (device.is_cpu()) {
      EXPECT_THAT(records.findings()[0].message, HasSubstr("sqrt"));
    }
  }
}

TEST(Budget, ClippingGivesTheNormOfEveryBatch) {
  const auto norms = [](const WatchOptions& options) {
    Classifier training(at::kCPU, 16, 8);
    auto run = start(training, options);
    run.callbacks().add<ClipGradientNorm>(0.01);
    for (int step = 0; step < 10; ++step) training.step();
    run.end();
    std::vector<float> values;
    const Records records = run.records();
    for (const Point& point : records.metric("gradient_norm"))
      values.push_back(static_cast<float>(point.value));
    return torch::tensor(values);
  };
  const Tensor all = norms(WatchOptions().gradient_norm_every(1));
  EXPECT_EQ(all.numel(), 10);
  EXPECT_TRUE(close(norms(kNoBudget), all));
}

TEST(Budget, TheRunRecordsItsCostAndThePageShowsIt) {
  Classifier training(at::kCPU, 16, 8);
  const std::filesystem::path folder = new_folder();
  auto run = watch(*training.net, *training.optimizer, folder);
  for (int step = 0; step < 150; ++step) training.step();
  run.end();
  const Records records = RecordReader(folder / "run.ttrec").load();
  EXPECT_THAT(steps_of(records.metric("watch_overhead")), ElementsAre(63, 127, 149));
  EXPECT_GT(records.metric("watch_overhead").back().value, 0);
  EXPECT_THAT((std::ostringstream() << std::ifstream(folder / "report.html").rdbuf()).str(),
              HasSubstr("own work has added"));
}

// By its clock each kernel takes a millisecond, so one sample takes far longer than this whole
// test.
TEST(Budget, CountsTheDevicesTime) {
  mock::times_events = true;
  Classifier training(mock::kDevice, 16, 8);
  auto run = start(training, WatchOptions().overhead_budget(1).health(false));
  for (int step = 0; step < 20; ++step) {
    mock::next_step();
    training.step();
  }
  run.end();
  mock::times_events = false;
  const Records records = run.records();
  EXPECT_THAT(steps_of(records.series("0", Direction::kForward, "std")), ElementsAre(0, 1));
}

TEST(OnADevice, AnUnsampledStepAddsThreeKernelsHoweverManyParameters) {
  nn::Sequential net;
  for (int i = 0; i < 20; ++i) net->push_back(nn::Linear(4, 4));
  net->to(mock::kDevice);
  torch::optim::SGD optimizer(net->parameters(), 0.01);
  const Tensor x = torch::randn({2, 4}).to(mock::kDevice);
  const auto kernels = [&] {
    for (int step = 0; step < 5; ++step) {
      mock::next_step();
      optimizer.zero_grad();
      net->forward(x).sum().backward();
      optimizer.step();
    }
    return mock::kernels.load();
  };
  const int64_t plain = kernels();
  const auto run = watch(*net, optimizer, new_folder(), WatchOptions().every(100).health(false));
  EXPECT_EQ(kernels() - plain, 3);
}

TEST(OnADevice, WatchingTakesBoundedMemory) {
  nn::Sequential net(nn::Linear(2048, 4096), nn::Sigmoid());  // Weight and output have 32 MiB each.
  net->to(mock::kDevice);
  torch::optim::SGD optimizer(net->parameters(), 0.01);
  const Tensor x = torch::randn({1, 2048}).to(mock::kDevice).expand({2048, 2048});
  const auto peak = [&] {
    mock::next_step();
    optimizer.zero_grad();
    net->forward(x).sum().backward();
    optimizer.step();
    return mock::peak_bytes.load();
  };
  const int64_t plain = peak();
  auto run = watch(*net, optimizer, new_folder(), WatchOptions().findings_to(nullptr));
  run.callbacks().add<NanTracer>(OnNonFinite::kReport);
  EXPECT_LT(peak() - plain, 32 << 20);
  run.end();
  EXPECT_EQ(run.records().series("0", Direction::kBackward, "weight/count").at(0).value,
            2048 * 4096);
}

TEST(OnADevice, TheMockSeesARaceAndRefusesMixedDevices) {
  const Tensor x = torch::ones(2).to(mock::kDevice);
  EXPECT_ERROR(x + torch::ones(2), "two devices");
  mock::races = 0;
  const c10::StreamGuard aside(mock::kSideStream);
  x.neg();
  EXPECT_EQ(mock::races, 1);
}

TEST(OnADevice, AStreamGuardInsideTheBatchMakesNoRace) {
  Classifier training(mock::kDevice, 16, 8);
  mock::wait_for(mock::kSideStream, mock::kDefaultStream);
  mock::races = 0;
  auto run = start(training, WatchOptions().every(2));
  for (int step = 0; step < 10; ++step) {
    const auto batch = run.batch();
    const c10::StreamGuard aside(mock::kSideStream);
    training.step();
  }
  run.end();
  EXPECT_EQ(mock::races, 0);
  EXPECT_EQ(run.records().series("0", Direction::kForward, "weight/update_ratio").size(), 5);
}

TEST(OnADevice, ACapturedGraphGetsNoKernelOfOursAndTheRunSaysSo) {
  for (const bool has_scopes : {false, true}) {
    Classifier training(mock::kDevice, 16, 8);
    const auto captured_kernels = [&] {
      mock::next_step();
      mock::is_capturing = true;
      training.step();
      mock::is_capturing = false;
      return mock::kernels.load();
    };
    training.step();
    const int64_t plain = captured_kernels();
    auto run = start(training, WatchOptions().every(1));
    for (int step = 0; step < 3; ++step) {
      const auto act = [&] {
        if (step != 1) return training.step();
        EXPECT_EQ(captured_kernels(), plain);
      };
      if (has_scopes) {
        const auto batch = run.batch();
        act();
      } else {
        act();
      }
    }
    run.end();
    const Records records = run.records();
    EXPECT_THAT(steps_of(records.metric("loss")), ElementsAre(0, 2));
    ASSERT_EQ(records.findings().size(), 1);
    EXPECT_THAT(records.findings()[0].message, HasSubstr("Step 1 is captured"));
  }
}

TEST(OnADevice, TheReadmesLoopRecordsWhatItDoesOnTheCpu) {
  const Records want = cases::watched_loop(at::kCPU, std::nullopt, new_folder());
  mock::races = 0;
  for (const std::optional<at::ScalarType> precision :
       {std::optional<at::ScalarType>(), {at::kHalf}})
    EXPECT_EQ(
        cases::differences(cases::watched_loop(mock::kDevice, precision, new_folder()), want, 1e-4),
        "");
  EXPECT_EQ(mock::races, 0);
  const Records coarse = cases::watched_loop(at::kCPU, at::kBFloat16, new_folder());
  EXPECT_EQ(cases::differences(coarse, want, 0.1), "");
  EXPECT_NE(cases::differences(coarse, want, 1e-4), "");
}

TEST(OnADevice, LoadingKeepsEachModelOnItsDeviceAndTheirLayersAgree) {
  const std::string file = std::filesystem::path(::testing::TempDir()) / "linear.pt";
  nn::Linear on_cpu(3, 2);
  nn::Linear on_device(3, 2);
  on_device->to(mock::kDevice);
  save(*on_cpu, file);
  load(*on_device, file);
  EXPECT_EQ(on_device->weight.device(), mock::kDevice);
  EXPECT_TRUE(same(on_device->weight, on_cpu->weight));
  const LayerComparison result =
      compare_layers(on_device, on_cpu, torch::ones({2, 3}).to(mock::kDevice));
  EXPECT_TRUE(result) << result;
}

}  // namespace
}  // namespace torchtap
