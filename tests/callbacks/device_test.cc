// What recording costs a device, as counts, and that late results land where they belong.

#include <filesystem>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/optim/sgd.h>

#include "torchtap/callbacks/callbacks.h"
#include "torchtap/records/reading.h"
#include "torchtap/tests/mock_device.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

constexpr Direction kForward = Direction::kForward;
constexpr int64_t kBatch = 32;
constexpr int64_t kWidth = 64;
constexpr int64_t kTensors = 16;  // The outputs of eight layers, and their gradients.

struct Counts {
  int64_t kernels = 0, bytes = 0, doubles = 0, waits = 0;
};

class Training {
 public:
  explicit Training(c10::Device device = mock::kDevice) {
    torch::manual_seed(1);
    for (int i = 0; i < 4; ++i) {
      net->push_back(nn::Linear(kWidth, kWidth));
      net->push_back(nn::Tanh());
    }
    net->to(device);
    x = torch::randn({kBatch, kWidth}).to(device);
    optimizer.emplace(net->parameters(), 0.1);
  }

  // The most that a step took, after the first.
  Counts steps(RunScope& run, int count, bool device_keeps_up = true) {
    Counts most;
    for (int i = 0; i < count; ++i) {
      if (device_keeps_up) mock::next_step();
      {
        auto batch = run.batch();
        batch.zero_grad();
        batch.backward(net->forward(x).square().mean());
        batch.step();
      }
      if (i == 0) continue;
      most = {std::max<int64_t>(most.kernels, mock::kernels),
              std::max<int64_t>(most.bytes, mock::bytes),
              std::max<int64_t>(most.doubles, mock::doubles),
              std::max<int64_t>(most.waits, mock::waits)};
    }
    return most;
  }
  RunScope start() { return list.run(*net, RunOptions().optimizer(&*optimizer)); }
  Counts measure() {
    auto run = start();
    return steps(run, 4);
  }

  nn::Sequential net;
  Tensor x;
  std::optional<torch::optim::SGD> optimizer;
  CallbackList list;
};

void expect_costs(const std::function<void(CallbackList&)>& add, int64_t kernels, int64_t times) {
  Training training;
  const Counts plain = training.measure();
  add(training.list);
  const Counts with = training.measure();
  EXPECT_GT(with.kernels, plain.kernels + kTensors);
  EXPECT_LE(with.kernels - plain.kernels, kernels * kTensors);
  EXPECT_LE(with.bytes - plain.bytes, times * kTensors * kBatch * kWidth * 4);
  EXPECT_EQ(with.doubles, 0);
  EXPECT_EQ(with.waits, 0);
}

const auto kLayers = RecorderOptions().every(1).select("Linear, Tanh");

TEST(OnADevice, HookModuleTakes16KernelsAnd5TimesTheBytes) {
  expect_costs([](CallbackList& list) { list.add<HookModule>(kLayers); }, 16, 5);
}

TEST(OnADevice, NanTracerTakes6KernelsAndTwiceTheBytes) {
  expect_costs([](CallbackList& list) { list.add<NanTracer>(OnNonFinite::kReport); }, 6, 2);
}

std::filesystem::path folder(const std::string& name) {
  return std::filesystem::path(::testing::TempDir()) / name;
}

TEST(OnADevice, WatchNeverWaitsAndRecordsWhatItDoesOnTheCpu) {
  for (const c10::Device device : {c10::Device(at::kCPU), mock::kDevice}) {
    Training training(device);
    std::filesystem::remove_all(folder(device.str()));
    auto run = watch(*training.net, *training.optimizer, folder(device.str()),
                     WatchOptions().every(50).histograms(true).findings_to(nullptr).page(false));
    const Counts most = training.steps(run, 301);
    EXPECT_EQ(most.waits, 0);
    EXPECT_EQ(most.doubles, 0);
  }
  const Records want = RecordReader(folder("cpu") / "run.ttrec").load();
  const Records got = RecordReader(folder(mock::kDevice.str()) / "run.ttrec").load();
  EXPECT_EQ(got.metric("loss").size(), 301);
  EXPECT_EQ(got.metric("loss").back().value, want.metric("loss").back().value);
  EXPECT_EQ(got.histograms("1", kForward).at(6).histogram,
            want.histograms("1", kForward)[6].histogram);
  for (const ModuleRecord& module : want) {
    for (const Series& series : module.series) {
      const auto points = got.series(module.path, series.direction, series.field);
      ASSERT_EQ(points.size(), series.points.size()) << module.path << " " << series.field;
      for (size_t i = 0; i < points.size(); ++i) {
        EXPECT_EQ(points[i].step, series.points[i].step);
        const double value = series.points[i].value;
        EXPECT_NEAR(points[i].value, value, 1e-7 + (1e-5 * std::abs(value))) << series.field;
      }
    }
  }
}

TEST(OnADevice, HealthCheckFindsWhatItDoesOnTheCpuAndStopsTheRun) {
  const auto diagnose = [](c10::Device device, bool keeps_up) {
    Training training(device);
    training.optimizer.emplace(training.net[0]->parameters(), 0.1);
    const auto& health =
        training.list.add<HealthCheck>(RecorderOptions(), HealthLimits().stop_on("same-batch"));
    auto run = training.start();
    for (int step = 0; run && step < 200; ++step) {
      training.steps(run, 1, keeps_up);
      EXPECT_EQ(mock::waits, 0);
      if (!keeps_up && step % 5 == 4) mock::next_step();
    }
    EXPECT_FALSE(run);
    run.end();
    std::string found;
    for (const Finding& finding : health.findings())
      found += finding.kind + " " + finding.path + ";";
    mock::next_step();
    return found;
  };
  const std::string on_cpu = diagnose(at::kCPU, true);
  EXPECT_THAT(on_cpu, HasSubstr("not-in-optimizer"));
  EXPECT_EQ(diagnose(mock::kDevice, true), on_cpu);
  EXPECT_EQ(diagnose(mock::kDevice, false), on_cpu);
}

TEST(OnADevice, ReadingFindsEveryStepHoweverFarBehindTheDeviceIs) {
  Training training;
  const auto& outputs = training.list.add<HookModule>(kLayers);
  const Records early = outputs;
  auto run = training.start();
  const Records view = outputs.narrow("Tanh");
  mock::next_step();
  EXPECT_EQ(training.steps(run, 10, /*device_keeps_up=*/false).waits, 0);
  EXPECT_EQ(view.series("1", kForward, "std").size(), 10);
  EXPECT_GT(training.steps(run, 70, /*device_keeps_up=*/false).waits, 10);  // Memory is bounded.
  EXPECT_EQ(run.records().series("1", kForward, "std").back().step, 79);
  training.steps(run, 1);
  training.list.remove("HookModule");
  EXPECT_EQ(view.series("1", kForward, "std").size(), 81);
  EXPECT_TRUE(early.empty());
}

TEST(OnADevice, ANanIsFiledUnderItsOwnStepAndOnlySkippingWaits) {
  for (const OnNonFinite action : {OnNonFinite::kReport, OnNonFinite::kSkipStep}) {
    Training training;
    const auto& tracer = training.list.add<NanTracer>(action);
    auto run = training.start();
    EXPECT_EQ(training.steps(run, 3).waits, action == OnNonFinite::kReport ? 0 : 1);
    const Tensor good = std::exchange(training.x, training.x * NAN);
    training.steps(run, 1);
    training.x = good;
    training.steps(run, 2);
    ASSERT_NE(tracer.first(), nullptr);
    EXPECT_EQ(tracer.first()->step, 3);
    EXPECT_THAT(tracer.first()->message, HasSubstr("2048 NaN and 0 infinite, of 2048"));
    EXPECT_EQ(tracer.bad_steps(), action == OnNonFinite::kReport ? 3 : 1);
  }
}

TEST(OnADevice, AnUpdateRatioHasOnePointHoweverLateItComesBack) {
  for (const bool keeps_up : {true, false}) {
    Training training;
    const auto& weights = training.list.add<ParameterRecorder>(RecorderOptions().every(3));
    auto run = training.list.run(*training.net);
    for (int i = 0; i < 6; ++i) {
      if (keeps_up) mock::next_step();
      const auto batch = run.batch();
      training.optimizer->zero_grad();
      training.net->forward(training.x).sum().backward();
      training.optimizer->step();
    }
    const auto ratios = weights.series("0", kForward, "weight/update_ratio");
    ASSERT_EQ(ratios.size(), 2);
    EXPECT_EQ(ratios[1].step, 3);
  }
}

TEST(OnADevice, LayerTimerUsesEventsOrSaysThatItCannot) {
  for (const bool has_clock : {true, false}) {
    mock::times_events = has_clock;
    Training training;
    const auto& times = training.list.add<LayerTimer>(kLayers);
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(training.measure().waits, 0);
    EXPECT_EQ(::testing::internal::GetCapturedStderr().find("host's times") == std::string::npos,
              has_clock);
    for (const Direction direction : {kForward, Direction::kBackward})
      EXPECT_EQ(times.series("1", direction, "seconds").at(3).value == 1e-3, has_clock);
  }
}

}  // namespace
}  // namespace torchtap
