// Metrics, settings, tt::watch, and what the run does for all its recorders at once.

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/optim/sgd.h>

#include "torchtap/callbacks/callbacks.h"
#include "torchtap/records/reading.h"
#include "torchtap/tests/mock_device.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::DoubleNear;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Pair;

constexpr Direction kForward = Direction::kForward;
constexpr Phase kValidation = Phase::kValidation;

std::vector<std::pair<int64_t, double>> pairs(const std::vector<Point>& points) {
  std::vector<std::pair<int64_t, double>> all;
  all.reserve(points.size());
  for (const Point& point : points) all.emplace_back(point.step, point.value);
  return all;
}

std::string contents(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

// y = 3 * 2 * x. The optimizer's rate is 0, so the weights stay.
class WholeRun : public ::testing::Test {
 protected:
  void SetUp() override { fs::remove_all(out_); }
  Records loaded() { return RecordReader(file_).load(); }
  void train(RunScope& run, int count, float x = 1) {
    for (int i = 0; i < count; ++i) {
      auto batch = run.batch();
      const Tensor loss = net_->forward(floats({x}).to(net_->parameters()[0].device())).sum();
      batch.set_loss(loss);
      loss.backward();
      optimizer_.step();
      optimizer_.zero_grad();
    }
  }
  void watch_and_train(const WatchOptions& options, int count, float x = 1) {
    auto run = watch(*net_, optimizer_, out_, options);
    train(run, count, x);
  }

  nn::Sequential net_{scale_by(2), nn::ReLU(), scale_by(3)};
  torch::optim::SGD optimizer_{net_->parameters(), 0.0};
  CallbackList list_;
  const fs::path out_ = ::testing::TempDir() + "/out";
  const fs::path file_ = out_ / "run.ttrec";
};

TEST_F(WholeRun, OneLineRecordsEverything) {
  watch_and_train(WatchOptions().setting("batch size", 7), 3);
  const Records records = loaded();
  EXPECT_THAT(records.metric_names(),
              ElementsAre("loss", "learning_rate", "gradient_norm", "step_seconds", "data_seconds",
                          "watch_overhead"));
  EXPECT_THAT(pairs(records.metric("loss")), ElementsAre(Pair(0, 6), Pair(1, 6), Pair(2, 6)));
  EXPECT_DOUBLE_EQ(records.metric("gradient_norm").at(2).value, std::hypot(3, 2));
  EXPECT_EQ(records.series("2", kForward, "mean").at(0).value, 6);
  EXPECT_EQ(records.series("0", Direction::kBackward, "weight/mean").at(0).value, 3);
  EXPECT_EQ(records.histograms("0", kForward).at(0).histogram, make_histogram(floats({2})));
  EXPECT_THAT(
      records.settings(),
      ::testing::IsSupersetOf({Pair("batch size", "7"), Pair("optimizer", "SGD"),
                               Pair("optimizer.momentum", "0"), Pair("model.parameters", "2")}));
  EXPECT_THAT(records.settings().at("version.libtorch"), ContainsRegex("^2\\."));
  const std::string page = contents(out_ / "report.html");
  EXPECT_THAT(page, HasSubstr("<td>loss<td>"));
  EXPECT_EQ(std::distance(fs::directory_iterator(out_), {}), 3);
}

TEST_F(WholeRun, OptionsChangeEachDefault) {
  const auto options = WatchOptions()
                           .select("ReLU")
                           .every(2)
                           .gradients(false)
                           .histograms(false)
                           .health(false)
                           .gradient_norm_every(0)
                           .record_file(false)
                           .tensorboard(false)
                           .title("<Mine>")
                           .prepare([](CallbackList& list) { list.add<LayerTimer>(); });
  auto run = watch(*net_, out_, options);
  train(run, 3);
  run.end();
  const Records records = run.records();
  EXPECT_THAT(pairs(records.series("1", kForward, "mean")), ElementsAre(Pair(0, 2), Pair(2, 2)));
  EXPECT_THAT(records.series("1", Direction::kBackward, "mean"), IsEmpty());
  EXPECT_EQ(records.series("0", kForward, "seconds").size(), 1);
  EXPECT_THAT(records.metric_names(),
              ElementsAre("loss", "step_seconds", "data_seconds", "watch_overhead"));
  EXPECT_EQ(std::distance(fs::directory_iterator(out_), {}), 1);
  EXPECT_THAT(contents(out_ / "report.html"), HasSubstr("<h1>&lt;Mine&gt;"));
}

TEST_F(WholeRun, ASlipLeavesNoFileAndAnOddModelStillHasMetrics) {
  EXPECT_ERROR(watch(*net_, out_, WatchOptions().select("Linaer")), "'Linear'");
  EXPECT_ERROR(watch(*net_, " "), "needs a folder");
  EXPECT_FALSE(fs::exists(out_));
  Box nothing_to_hook;
  watch(nothing_to_hook, out_).end();
  EXPECT_THAT(contents(out_ / "report.html"), HasSubstr("Box"));
  watch(nothing_to_hook, out_).batch().log("x", 1);
  EXPECT_THAT(pairs(loaded().metric("x")), ElementsAre(Pair(0, 1)));
}

TEST_F(WholeRun, AFindingIsPrintedOnceWhenItArises) {
  nn::Sequential net(scale_by(-1), nn::ReLU());
  std::ostringstream printed;
  auto run = watch(*net, out_, WatchOptions().every(1).findings_to(&printed));
  for (int i = 0; i < 30; ++i) {
    EXPECT_EQ(printed.str().empty(), i < 10);
    auto batch = run.batch();
    net->forward(torch::ones({2, 1})).sum().backward();
  }
  run.end();
  EXPECT_THAT(printed.str(), ::testing::MatchesRegex("torchtap: ReLU at '1' has dead[^\n]*\n"));
  EXPECT_EQ(loaded().findings().size(), 1);
}

TEST_F(WholeRun, AValidationPassGivesOnePointTheWeightedMean) {
  auto run = list_.run(*net_);
  train(run, 2);
  if (auto validation = run.validation()) {
    for (const auto& [value, weight] : {std::pair(1.0F, 3), {5.0F, 1}, {NAN, 0}}) {
      auto batch = run.batch();
      batch.log("accuracy", floats({value}), weight);
      batch.set_loss(floats({value, value}), weight);
    }
  }
  run.log("after", 9);
  run.end();
  const Records records = list_.records();
  for (const char* name : {"accuracy", "loss"})
    EXPECT_THAT(pairs(records.metric(name, kValidation)), ElementsAre(Pair(2, 2)));
  EXPECT_THAT(records.metric("accuracy"), IsEmpty());
  EXPECT_THAT(pairs(records.metric("after")), ElementsAre(Pair(1, 9)));
  EXPECT_ERROR(records.metric("acuracy"), "'accuracy'");
  EXPECT_ERROR(run.context().log("late", 1), "'late'", "has ended");
}

TEST_F(WholeRun, MeansAgreeWithFloat64OnRandomLoops) {
  std::mt19937 random(5);
  net_->to(mock::kDevice);
  list_.add_sink(std::make_shared<RecordWriter>(file_));
  std::map<std::tuple<std::string, Phase, int64_t>, std::pair<double, double>> sums;
  auto run = list_.run(*net_);
  const auto one_batch = [&] {
    auto batch = run.batch();
    for (unsigned n = random() % 4; n-- > 0;) {
      const std::string name(1, static_cast<char>('a' + (random() % 3)));
      const auto value = static_cast<float>(random() % 100);
      const auto weight = static_cast<double>(1 + (random() % 5));
      if (random() % 2 == 0)
        batch.log(name, value, weight);
      else
        batch.log(name, floats({value}).to(mock::kDevice), weight);
      auto& [sum, total] = sums[{name, run.context().phase(), run.context().step()}];
      sum += value * weight;
      total += weight;
    }
  };
  for (int i = 0; i < 600; ++i) {
    one_batch();
    if (random() % 300 != 0) continue;
    const auto validation = run.validation();
    for (int k = 0; k < 5; ++k) one_batch();
  }
  run.end();
  const Records records = loaded();
  size_t points = 0;
  for (const char* name : {"a", "b", "c"}) {
    for (const Phase phase : {Phase::kTrain, kValidation}) {
      for (const Point& point : records.metric(name, phase)) {
        const auto [sum, total] = sums.at({name, phase, point.step});
        EXPECT_NEAR(point.value, sum / total, 1e-12);
        ++points;
      }
    }
  }
  EXPECT_EQ(points, sums.size());
}

TEST_F(WholeRun, BadInputNamesTheMetricAndLeavesTheRecordWhole) {
  {
    auto run = watch(*net_, out_);
    auto batch = run.batch();
    batch.log("kept", 1);
    EXPECT_ERROR(batch.log("kept", floats({1, 2})), "'kept'", "2 elements");
    EXPECT_ERROR(batch.log("kept", 5, -1), "'kept'", "weight -1");
    EXPECT_ERROR(batch.log("kept", 5, NAN), "'kept'", "weight");
    EXPECT_ERROR(batch.log("other", Tensor()), "'other'", "undefined");
    EXPECT_ERROR(batch.log(" ", 1), "name is empty");
    batch.log("nan", NAN);
    batch.log("inf", floats({-INFINITY}), 2);
  }
  const Records records = loaded();
  EXPECT_THAT(records.metric_names(),
              ElementsAre("kept", "nan", "inf", "step_seconds", "data_seconds", "watch_overhead"));
  EXPECT_EQ(records.metric("kept").at(0).value, 1);
  EXPECT_TRUE(std::isnan(records.metric("nan").at(0).value));
  EXPECT_EQ(records.metric("inf").at(0).value, -INFINITY);
}

TEST_F(WholeRun, RefusesTheNameAfterTheHundredThousandth) {
  auto run = list_.run(*net_);
  for (int i = 0; i < 100000; ++i) run.batch().log("loss at " + std::to_string(i), i);
  EXPECT_ERROR(run.batch().log("loss at 100000", 0), "'loss at 100000'", "100,000", "step number");
  run.batch().log("loss at 7", 8);
  EXPECT_THAT(pairs(run.records().metric("loss at 7")), ElementsAre(Pair(7, 7), Pair(100001, 8)));
}

TEST_F(WholeRun, MetricsInMemoryAreThinnedButKeepASpike) {
  auto run = list_.run(*net_);
  for (int i = 0; i < 200000; ++i) run.batch().log("x", i == 777 ? 99 : i % 7);
  const Records records = run.records();
  EXPECT_LE(records.bytes(), size_t{2} << 20);
  EXPECT_EQ(std::ranges::max(records.metric("x"), {}, &Point::value).step, 777);
}

TEST_F(WholeRun, NamesStayTextInEveryFormat) {
  const std::string name = "=1+\"<b>\x1b\xff";
  watch(*net_, out_, WatchOptions().setting("<i>", "</p>")).batch().log(name, 0.5);
  EXPECT_EQ(loaded().metric(name).size(), 1);
  RecordReader reader(file_);
  std::ostringstream csv;
  write_csv(reader, "", {}, csv);
  EXPECT_THAT(csv.str(), HasSubstr("0,train,\"\",\"\",metric,0,0,\"'=1+\"\"<b>\x1b\xff\",0.5\n"));
  EXPECT_THAT((std::ostringstream() << loaded()).str(), HasSubstr("\n=1+\"<b>?"));
  const std::string page = contents(out_ / "report.html");
  EXPECT_THAT(page, HasSubstr("=1+&quot;&lt;b&gt;"));
  EXPECT_THAT(page, HasSubstr("&lt;i&gt; <code>&lt;/p&gt;"));
  std::string events;
  for (const auto& entry : fs::directory_iterator(out_)) {
    if (entry.path().filename().native().starts_with("events")) events = contents(entry.path());
  }
  EXPECT_THAT(events, HasSubstr(R"(metric/=1+\"<b>\x1b\xff)"));
}

TEST_F(WholeRun, TheLossAndTheGradientNormAreUnscaledAndTakenInTime) {
  optimizer_.add_param_group({std::vector{floats({1}).requires_grad_()},
                              std::make_unique<torch::optim::SGDOptions>(0.25)});
  auto run = watch(*net_, optimizer_, out_, WatchOptions().loss_scale(8));
  {
    auto batch = run.batch();
    batch.backward(net_->forward(floats({1})).sum() * 8);
    net_->parameters()[0].grad().zero_();  // As clipping would.
    optimizer_.param_groups()[1].options().set_lr(0.5);
    batch.step();
    optimizer_.param_groups()[1].options().set_lr(0.75);
  }
  {
    auto batch = run.batch();
    Tensor loss = floats({4});
    batch.set_loss(loss);
    loss /= 2;
    batch.log("learning_rate", 7);
  }
  const Records records = run.records();
  EXPECT_THAT(pairs(records.metric("loss")), ElementsAre(Pair(0, 6), Pair(1, 4)));
  EXPECT_THAT(pairs(records.metric("gradient_norm")),
              ElementsAre(Pair(0, DoubleNear(std::hypot(3, 2), 1e-12))));
  EXPECT_THAT(pairs(records.metric("learning_rate")), ElementsAre(Pair(0, 0), Pair(1, 7)));
  EXPECT_THAT(pairs(records.metric("learning_rate/1")), ElementsAre(Pair(0, 0.5), Pair(1, 0.75)));
}

TEST(GradientNorm, MatchesFloat64AtAnySizeAndScale) {
  torch::manual_seed(3);
  for (const double scale : {1.0, 1e-30, 1e25}) {
    for (const int64_t size : {1, 33, 10007}) {
      const Tensor x = torch::randn({size}) * scale;
      EXPECT_NEAR(internal::sum_of_squares(x) / x.to(torch::kDouble).square().sum().item<double>(),
                  1, 1e-5);
    }
  }
  EXPECT_TRUE(std::isnan(internal::sum_of_squares(floats({1, NAN}))));
  EXPECT_EQ(internal::sum_of_squares(floats({1, -INFINITY})), INFINITY);
}

// Sleeping takes at least its time, so these bounds hold on any machine.
TEST_F(WholeRun, WaitingForDataIsKeptApartFromTheStep) {
  const auto sleep = [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); };
  auto run = list_.run(*net_);
  sleep();
  run.batch().load(sleep);
  run.batch().forward(sleep);
  EXPECT_GE(run.records().metric("data_seconds").at(0).value, 0.01);
  EXPECT_GE(run.records().metric("step_seconds").at(1).value, 0.005);
}

TEST_F(WholeRun, TheTrainerIsWatchedThroughItsList) {
  Trainer trainer(*net_, optimizer_);
  watch(trainer.callbacks(), out_);
  const std::vector<float> inputs = {1, 3};
  trainer.fit(
      inputs, inputs, [&](float x) { return net_->forward(floats({x})); },
      [&](const Tensor& y, float x) {
        trainer.log("x", x);
        return y.sum();
      });
  EXPECT_THAT(pairs(loaded().metric("x", kValidation)), ElementsAre(Pair(2, 2)));
  EXPECT_THAT(pairs(loaded().metric("loss")), ElementsAre(Pair(0, 6), Pair(1, 18)));
  EXPECT_ERROR(trainer.log("x", 1), "outside fit");
}

TEST_F(WholeRun, AStatedFirstStepReplacesFromThereOn) {
  watch_and_train(WatchOptions().every(1), 10);
  EXPECT_ERROR(watch(*net_, out_, WatchOptions().first_step(4).prepare([](CallbackList& list) {
                 list.add<HookModule>(HookModuleOptions().select("Conv2d"));
               })),
               "matches no module");
  EXPECT_EQ(loaded().metric("loss").size(), 10);
  watch_and_train(WatchOptions().every(1).first_step(2), 1, 2);
  watch_and_train(WatchOptions().every(1).first_step(3), 1, 3);
  const auto expected = ElementsAre(Pair(0, 6), Pair(1, 6), Pair(2, 12), Pair(3, 18));
  EXPECT_THAT(pairs(loaded().metric("loss")), expected);
  EXPECT_THAT(pairs(loaded().series("2", kForward, "mean")), expected);
}

struct Net : Box {
  using Box::Box;
};

TEST_F(WholeRun, AVersionOneZeroFileIsContinued) {
  fs::create_directories(out_);
  std::ofstream(file_, std::ios::binary) << contents("tests/callbacks/testdata/version1.ttrec");
  nn::Linear fc = scale_by(5);
  Net net = {{"=fc<b>", fc.ptr()}};
  {
    auto run = watch(net, out_, WatchOptions().first_step(3));
    auto batch = run.batch();
    batch.set_loss(fc(floats({1})));
  }
  EXPECT_THAT(pairs(loaded().series("=fc<b>", kForward, "mean")),
              ElementsAre(Pair(0, 1), Pair(1, 2), Pair(2, 3), Pair(3, 5)));
  EXPECT_THAT(pairs(loaded().metric("loss")), ElementsAre(Pair(3, 5)));
}

TEST_F(WholeRun, AVersionOneOneFileReadsWhole) {
  RecordReader reader("tests/callbacks/testdata/version1_1.ttrec");
  const Records records = reader.load();
  EXPECT_THAT(pairs(records.metric("loss")), ElementsAre(Pair(0, 6), Pair(1, 6), Pair(2, 6)));
  EXPECT_EQ(records.settings().at("batch size"), "7");
  EXPECT_EQ(records.series("2", kForward, "mean").at(0).value, 6);
  EXPECT_FALSE(reader.damage());
}

TEST_F(WholeRun, ComparisonFindsAMetricAndIgnoresTimes) {
  for (const char* name : {"a", "b", "c"}) {
    auto run = watch(*net_, out_ / name);
    for (int i = 0; i < 3; ++i) run.batch().log("x", *name == 'c' && i == 2 ? 2 : 1);
  }
  const auto against = [&](const char* name) {
    RecordReader a(out_ / "a/run.ttrec");
    RecordReader b(out_ / name / "run.ttrec");
    return first_divergence(a, b, "", {}, 0).value_or("none");
  };
  EXPECT_EQ(against("b"), "none");
  EXPECT_THAT(against("c"), HasSubstr("step 2, in the metric 'x': it is 1 against 2"));
}

TEST_F(WholeRun, ARecordersOwnSinkGetsItsSeriesAndTheMetrics) {
  auto& outputs = list_.add<HookModule>();
  outputs.add_sink(std::make_shared<RecordWriter>(file_));
  list_.add<LayerTimer>();
  auto run = list_.run(*net_);
  train(run, 4);
  run.end();
  EXPECT_THAT(loaded().fields(), Not(::testing::Contains("seconds")));
  EXPECT_EQ(loaded().metric("loss").size(), 4);
  EXPECT_THAT(outputs.metric_names(), IsEmpty());
  RecordReader reader(file_);
  for (const int step : {0, 3}) EXPECT_EQ(reader.next().value().step, step);
}

// Plays a job of one rank.
struct CountingRanks : Reducer {
  int rank() const override { return 0; }
  int64_t start(const std::string& /*setup*/, int64_t first_step) override { return first_step; }
  Results reduce(const Results& own) override {
    ++collectives;
    return own;
  }
  int64_t largest(const std::string& /*question*/, int64_t own) override { return own; }
  void finish() override {}

  int collectives = 0;
};

TEST_F(WholeRun, ASampledBatchTakesOneCopyAndOneCollectiveAndOthersNone) {
  net_->to(mock::kDevice);
  const auto ranks = std::make_shared<CountingRanks>();
  const auto every_third = RecorderOptions().every(3);
  auto run = watch(*net_, optimizer_, out_, WatchOptions().every(3).ranks(ranks));
  run.callbacks().add<LayerTimer>(every_third);
  run.callbacks().add<NanTracer>(OnNonFinite::kReport, every_third);
  const Tensor x = floats({1}).to(mock::kDevice);
  for (int step = 0; step < 5; ++step) {
    mock::next_step();
    ranks->collectives = 0;
    auto batch = run.batch();
    const Tensor y = net_->forward(x);
    batch.log("y", y);
    batch.zero_grad();
    batch.backward(y.sum());
    batch.step();
    EXPECT_EQ(mock::waits, 0);
    batch.end();
    EXPECT_EQ(mock::copies, step % 3 == 0 ? 1 : 0);
    // Once the ranks know of the device, a sample is merged a batch later.
    EXPECT_EQ(ranks->collectives, step == 0 || step == 4 ? 1 : 0);
    EXPECT_EQ(mock::waits, step == 0 ? 1 : 0);
  }
  run.end();
  const Records records = loaded();
  EXPECT_EQ(records.metric("y").size(), 5);
  EXPECT_NEAR(records.metric("gradient_norm").at(4).value, std::hypot(3, 2), 1e-6);
  EXPECT_THAT(pairs(records.series("2", kForward, "mean")), ElementsAre(Pair(0, 6), Pair(3, 6)));
  EXPECT_THAT(pairs(records.series("2", kForward, "weight/mean")),
              ElementsAre(Pair(0, 3), Pair(3, 3)));
}

TEST_F(WholeRun, ATensorThatTwoRecordersWantIsSummarizedOnce) {
  net_->to(mock::kDevice);
  const auto kernels_with_another_recorder = [&] {
    list_.add<HookModule>(HookModuleOptions().select("Linear"));
    auto run = list_.run(*net_);
    mock::next_step();
    train(run, 1);
    return mock::kernels.load();
  };
  const int64_t one = kernels_with_another_recorder();
  EXPECT_EQ(kernels_with_another_recorder(), one);
}

// Changes its input without a trace in the version counter.
struct RawIncrement : nn::Module {
  Tensor forward(Tensor x) {
    TORCHTAP_HOOK_POINT(x);
    *static_cast<float*>(x.data_ptr()) += 1;
    return x;
  }
};

TEST_F(WholeRun, ASummaryIsNotSharedBetweenCalls) {
  RawIncrement net;
  const std::array recorders = {&list_.add<HookModule>(), &list_.add<HookModule>()};
  list_.run(net).batch().forward([&] { net.forward(net.forward(floats({0}))); });
  for (const HookModule* each : recorders)
    EXPECT_THAT(pairs(each->series("", kForward, "mean")), ElementsAre(Pair(0, 1), Pair(0, 2)));
}

TEST_F(WholeRun, ARecorderThatLeavesInMidBatchTakesNoOtherWithIt) {
  const auto& stays = list_.add<HookModule>();
  list_.add<LayerTimer>();
  auto run = list_.run(*net_);
  auto batch = run.batch();
  list_.remove("LayerTimer");
  net_->forward(floats({1}));
  batch.end();
  EXPECT_EQ(stays.series("2", kForward, "mean").size(), 1);
}

}  // namespace
}  // namespace torchtap
