// Runs are killed in processes of their own, and must end as one that never was.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <torch/data.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/optim.h>

#include "torchtap/callbacks/callbacks.h"
#include "torchtap/tests/mock_device.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

namespace fs = std::filesystem;
namespace optim = torch::optim;

// Returns the status of `waitpid`. A process that has run backward with a device linked in cannot
// fork and train, so the tests that use this come first.
int in_child(const std::function<void()>& body, int microseconds_to_kill = -1) {
  const pid_t child = fork();
  if (child == 0) {
    EXPECT_NO_THROW(body());
    std::fflush(stdout);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  if (microseconds_to_kill >= 0) {
    usleep(microseconds_to_kill);
    kill(child, SIGKILL);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

struct Noisy : torch::data::Dataset<Noisy> {
  torch::data::Example<> get(size_t index) override {
    const auto x = static_cast<float>(index);
    return {floats({x, -x}) + torch::randn({2}), floats({x})};
  }
  std::optional<size_t> size() const override { return 14; }
};

// Has a state of its own, and raises a signal in one batch.
struct Saboteur : Callback {
  Saboteur(int64_t step, int signal) : step(step), signal(signal) {}
  void before_backward(Context& context) override {
    if (context.step() == step) raise(signal);
    context.log("seen", static_cast<double>(seen++));
  }
  void save_state(State& state) const override { state.set("seen", seen); }
  void load_state(const State& state) override { seen = state.integer("seen"); }
  int64_t step, seen = 0;
  int signal;
};

nn::Sequential make_net() {
  torch::manual_seed(1);
  return nn::Sequential(nn::Linear(2, 8), nn::BatchNorm1d(8), nn::Dropout(0.3), nn::Linear(8, 1));
}

Tensor everything_in(const nn::Module& net) {
  std::vector<Tensor> all = net.parameters();
  for (const Tensor& buffer : net.buffers()) all.push_back(buffer);
  for (Tensor& each : all) each = each.detach().cpu().flatten().to(torch::kDouble);
  return torch::cat(all);
}

class Checkpoints : public ::testing::Test {
 protected:
  Checkpoints() { at::set_num_threads(1); }

  // Five epochs of seven batches, with every kind of state.
  static void fit(const fs::path& out, int64_t step = -1, int signal = 0, int64_t every = 2) {
    nn::Sequential net = make_net();
    optim::Adam adam(net->parameters(), 0.01);
    optim::StepLR decay(adam, 2, 0.5);
    Trainer trainer(*net, adam, TrainerOptions().epochs(5).accumulate(3).validate_every(4));
    CallbackList& list = trainer.callbacks();
    watch(list, out, WatchOptions().every(3).page(false).health(false).histograms(false));
    const auto& saver = list.add<Checkpointer>(
        CheckpointerOptions(out / "saved").every(every).keep(2).best("loss").stop_on_signals(true));
    list.add<Saboteur>(step, signal);
    list.add<Schedule>(warm_up(3, cosine(20)));
    list.add<TorchScheduler>(decay, After::kEpoch);
    list.add<ReduceOnPlateau>(Monitor().min_delta(5), PlateauOptions().patience(1).factor(0.9));
    list.add<EarlyStopping>("loss", 100);
    list.add<ClipGradientNorm>(1);
    list.add<Freeze>("#0", 5, 11);
    const auto& average = list.add<WeightAverage>(WeightAverageOptions().decay(0.7));
    const auto data = Noisy().map(torch::data::transforms::Stack<>());
    auto train = torch::data::make_data_loader(data, 2);
    auto held_out = torch::data::make_data_loader(data, 7);
    const auto history = trainer.fit(
        *train, *held_out, [&](auto& batch) { return net->forward(batch.data); },
        [](auto& y, auto& batch) { return torch::mse_loss(y, batch.target); });
    if (saver.stopped_by_signal()) _exit(7);
    State result;
    result.set("all", torch::cat({everything_in(*net), average.weights()["0.weight"].flatten(),
                                  torch::rand({1})}));
    for (size_t i = 0; i < history.size(); ++i)
      result.set(std::to_string(i), std::vector{history[i].train, history[i].validation});
    write_state(out / "result", result);
  }

  static void expect_same_runs(const fs::path& a, const fs::path& b) {
    for (const auto& [file, key] : {std::pair("result", "all"),
                                    {"result", "1"},
                                    {"result", "4"},
                                    {"saved/best.ttckpt", "parameters/0.weight"}})
      EXPECT_TRUE(same(read_state(a / file).tensor(key), read_state(b / file).tensor(key)))
          << b << " " << key;
    const auto curves = [](const fs::path& folder) {
      const Records records = RecordReader(folder / "run.ttrec").load();
      std::vector<std::pair<int64_t, double>> all;
      for (const auto& curve :
           {records.metric("loss"), records.metric("seen"), records.metric("learning_rate"),
            records.metric("loss", Phase::kValidation),
            records.series("3", Direction::kForward, "mean")}) {
        for (const Point& point : curve) all.emplace_back(point.step, point.value);
      }
      return all;
    };
    EXPECT_EQ(curves(a), curves(b)) << b;
  }

  // A loop by hand, which accumulates over two batches. Returns the step at which it started.
  int64_t loop(nn::Sequential& net, optim::Optimizer& optimizer, int64_t until,
               const fs::path& folder) {
    at::Generator own = at::detail::createCPUGenerator(5);
    CallbackList list;
    list.add<Checkpointer>(CheckpointerOptions(folder).every(3).keep(2).generators({{"own", own}}));
    auto run = list.run(*net, RunOptions().optimizer(&optimizer));
    const int64_t first = run.context().step();
    while (run.context().step() < until) {
      const Tensor x = torch::randn({4, 2}, own).to(net->parameters()[0].device());
      auto batch = run.batch();
      const auto closure = [&] {
        const Tensor loss = (net->forward(x) - x.select(1, 0).unsqueeze(1)).square().mean();
        loss.backward();
        return loss;
      };
      closure();
      if (run.context().step() % 2 == 0) continue;
      optimizer.step(closure);
      optimizer.zero_grad();
    }
    return first;
  }
  int64_t loop(int64_t until) {
    net_ = make_net();
    optim::Adam adam(net_->parameters());
    return loop(net_, adam, until, out_);
  }
  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(out_)) names.insert(entry.path().filename());
    return names;
  }

  fs::path out_ = fs::path(::testing::TempDir()) /
                  ::testing::UnitTest::GetInstance()->current_test_info()->name();
  nn::Sequential net_;
};

TEST_F(Checkpoints, ARunKilledInAnyBatchEndsWithTheSameBits) {
  ASSERT_EQ(in_child([&] { fit(out_ / "whole"); }), 0);
  for (const int64_t every : {1, 2}) {
    const fs::path folder = out_ / std::to_string(every);
    for (int64_t step = 1; step < 35; step += every + 1)
      ASSERT_EQ(in_child([&] { fit(folder, step, SIGKILL, every); }), SIGKILL);
    ASSERT_EQ(in_child([&] { fit(folder); }), 0);
    expect_same_runs(out_ / "whole", folder);
  }
}

TEST_F(Checkpoints, ARunKilledAtAnyMomentEndsWithTheSameBits) {
  const auto start = std::chrono::steady_clock::now();
  ASSERT_EQ(in_child([&] { fit(out_ / "whole", -1, 0, 1); }), 0);
  const auto whole = (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1);
  std::mt19937 random(0);
  for (int i = 0; i < 25; ++i) {
    const int status =
        in_child([&] { fit(out_ / "killed", -1, 0, 1); }, static_cast<int>(random() % (whole / 3)));
    ASSERT_THAT(status, ::testing::AnyOf(0, SIGKILL));
  }
  ASSERT_EQ(in_child([&] { fit(out_ / "killed"); }), 0);
  expect_same_runs(out_ / "whole", out_ / "killed");
}

TEST_F(Checkpoints, ASignalLetsTheBatchFinishAndSaves) {
  ASSERT_EQ(in_child([&] { fit(out_ / "whole"); }), 0);
  for (const int64_t step : {0, 3, 6, 7, 8, 27, 34}) {
    const int status =
        in_child([&] { fit(out_ / "stopped", step, step % 2 == 0 ? SIGTERM : SIGINT, 1000); });
    ASSERT_EQ(WEXITSTATUS(status), 7);
    EXPECT_TRUE(fs::exists(
        out_ / "stopped/saved" /
        ((step < 9 ? "step-00000000" : "step-0000000") + std::to_string(step + 1) + ".ttckpt")));
  }
  ASSERT_EQ(in_child([&] { fit(out_ / "stopped"); }), 0);
  expect_same_runs(out_ / "whole", out_ / "stopped");
}

struct OwnOptimizer : optim::RMSprop {
  using RMSprop::RMSprop;
};

TEST_F(Checkpoints, EveryOptimizerGoesOnAsItWould) {
  using Made = std::unique_ptr<optim::Optimizer>;
  using Parameters = const std::vector<Tensor>&;
  const std::vector<Made (*)(Parameters)> makers = {
      [](Parameters p) -> Made {
        return std::make_unique<optim::SGD>(p, optim::SGDOptions(0.1).momentum(0.9));
      },
      [](Parameters p) -> Made {
        return std::make_unique<optim::Adagrad>(p, optim::AdagradOptions().lr_decay(0.1));
      },
      [](Parameters p) -> Made { return std::make_unique<optim::Adam>(p); },
      [](Parameters p) -> Made {
        return std::make_unique<optim::AdamW>(p, optim::AdamWOptions().amsgrad(true));
      },
      [](Parameters p) -> Made {
        return std::make_unique<optim::RMSprop>(
            p, optim::RMSpropOptions().centered(true).momentum(0.5));
      },
      [](Parameters p) -> Made {
        return std::make_unique<optim::LBFGS>(p, optim::LBFGSOptions(0.01).max_iter(3));
      },
      [](Parameters p) -> Made { return std::make_unique<OwnOptimizer>(p); }};
  for (size_t i = 0; i < makers.size(); ++i) {
    const auto train = [&](int64_t until, const std::string& name) {
      nn::Sequential net = make_net();
      loop(net, *makers[i](net->parameters()), until, out_ / (name + std::to_string(i)));
      return everything_in(*net);
    };
    train(5, "parts");
    EXPECT_TRUE(same(train(10, "parts"), train(10, "whole"))) << i;
  }
}

TEST_F(Checkpoints, StateGoesBackToItsDevice) {
  const auto train = [&](int64_t until, const std::string& name) {
    torch::manual_seed(0);
    nn::Sequential net(nn::Linear(2, 1));
    net->to(mock::kDevice);
    optim::Adam adam(net->parameters());
    loop(net, adam, until, out_ / name);
    return everything_in(*net);
  };
  train(5, "parts");
  EXPECT_TRUE(same(train(8, "parts"), train(8, "whole")));
}

TEST_F(Checkpoints, ADamagedOneIsReportedAndTheOneBeforeIsUsed) {
  loop(10);
  const Tensor expected = everything_in(*net_);
  EXPECT_THAT(files(), ElementsAre("step-000000009.ttckpt", "step-000000010.ttckpt"));
  fs::resize_file(out_ / "step-000000010.ttckpt", 3000);
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(loop(10), 9);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              HasSubstr("step-000000010.ttckpt\" is damaged"));
  EXPECT_TRUE(same(everything_in(*net_), expected));
  for (const std::string& name : files()) fs::resize_file(out_ / name, 0);
  EXPECT_ERROR(loop(10), "is whole", "empty the folder");
}

TEST_F(Checkpoints, OneOfAnotherModelIsRefusedWithTheDifferences) {
  loop(3);
  nn::Sequential other(nn::Linear(2, 9), nn::BatchNorm1d(8), nn::Identity());
  const Tensor before = everything_in(*other);
  optim::SGD sgd(other->parameters(), 0.1);
  EXPECT_ERROR(
      loop(other, sgd, 5, out_), "0.weight: Float[8, 2] in the checkpoint, Float[9, 2] here",
      "2: Dropout in the checkpoint, Identity here",
      "3.bias: Float[1] in the checkpoint, absent here", "Adam in the checkpoint, SGD here");
  EXPECT_ERROR(load_weights(*other, out_ / "step-000000003.ttckpt"), "0.weight");
  EXPECT_TRUE(same(everything_in(*other), before));
  nn::Sequential fresh = make_net();
  load_weights(*fresh, out_ / "step-000000003.ttckpt");
  EXPECT_TRUE(same(everything_in(*fresh), everything_in(*net_)));
}

TEST_F(Checkpoints, AFullDiskLosesNoEarlierOne) {
  loop(6);
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {2000, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const auto has_failed = throws([&] { loop(30); }, {"Cannot write", "step-000000009"});
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(has_failed);
  EXPECT_THAT(files(), ElementsAre("step-000000003.ttckpt", "step-000000006.ttckpt"));
}

TEST_F(Checkpoints, OneMayJoinAWatchedRunBeforeItsFirstBatch) {
  for (const int64_t until : {4, 7}) {
    nn::Linear net = scale_by(0);
    auto run = watch(*net, out_);
    run.callbacks().add<Checkpointer>(CheckpointerOptions(out_ / "saved").every_minutes(1e-12));
    run.callbacks().add<Saboteur>(-1, 0);
    CallbackList second;
    second.add<Checkpointer>(CheckpointerOptions(out_ / "saved"));
    EXPECT_ERROR(second.run(*net), "Another run keeps its checkpoints");
    while (run.context().step() < until) run.batch().backward(net(floats({1})).sum());
    run.end();
    fs::remove(out_ / "saved/step-000000004.ttckpt");
  }
  const std::vector<Point> seen = RecordReader(out_ / "run.ttrec").load().metric("seen");
  ASSERT_EQ(seen.size(), 7);
  for (const Point& point : seen) EXPECT_EQ(point.value, point.step);
}

TEST_F(Checkpoints, OneThatIsAskedForIsWhereTheNextRunStarts) {
  nn::Linear net = scale_by(1);
  CallbackList list;
  auto& saver = list.add<Checkpointer>(CheckpointerOptions(out_).every(100));
  {
    auto run = list.run(*net);
    EXPECT_FALSE(saver.resumed_from());
    for (int step = 0; step < 4; ++step) {
      auto batch = run.batch();
      net->weight.detach().fill_(step);
      if (step == 1) saver.save_soon();
    }
  }
  fs::remove(out_ / "step-000000004.ttckpt");
  auto run = list.run(*net);
  EXPECT_EQ(saver.resumed_from(), out_ / "step-000000002.ttckpt");
  EXPECT_EQ(run.context().step(), 2);
  EXPECT_EQ(net->weight.item<float>(), 1);
}

TEST_F(Checkpoints, AStoppedRunStaysSoAndALimitMayBeRaised) {
  const auto steps_of = [&](int64_t limit, int64_t patience) {
    nn::Linear net = scale_by(0);
    optim::SGD sgd(net->parameters(), 1.0);
    Trainer trainer(*net, sgd, TrainerOptions().max_steps(limit).validate_every(2));
    trainer.callbacks().add<Checkpointer>(CheckpointerOptions(out_));
    trainer.callbacks().add<EarlyStopping>(Monitor().higher_is_better(true), patience);
    const std::vector<float> inputs = {1, 10, 100, 1000, 10000};
    const auto forward = [&](float x) { return net(floats({x})); };
    const auto sum = [](auto& y, float) { return y.sum(); };
    trainer.fit(inputs, inputs, forward, sum);
    const auto trained = net->weight.item<float>();
    net->weight.detach().fill_(5);
    EXPECT_EQ(trainer.validate(inputs, forward, sum), 11111);
    return -trained;
  };
  EXPECT_EQ(steps_of(3, 1), 111);
  EXPECT_EQ(steps_of(3, 1), 111);
  EXPECT_EQ(steps_of(99, 1), 1111);
  EXPECT_EQ(steps_of(99, 1), 1111);
  EXPECT_EQ(steps_of(99, 2), 11112);
}

TEST_F(Checkpoints, TheFileKeepsEveryKindAndNoticesEveryChangedByte) {
  State state;
  state.set("integer", -3);
  state.set("number", 0.1);
  state.set("text", std::string("a\0b", 3));
  state.set("none", Tensor());
  state.set("strided", torch::arange(6).view({2, 3}).t().to(torch::kBFloat16));
  state.set("sparse", torch::eye(2).to_sparse());
  const fs::path file = out_ / "state";
  write_state(file, state);
  const State read = read_state(file);
  EXPECT_EQ(read.integer("integer"), -3);
  EXPECT_EQ(read.number("number"), 0.1);
  EXPECT_EQ(read.text("text").size(), 3);
  EXPECT_FALSE(read.tensor("none").defined());
  EXPECT_TRUE(read.tensor("strided").equal(state.tensor("strided")));
  EXPECT_THAT(read.tensor("strided").strides(), ElementsAre(1, 3));
  EXPECT_TRUE(same(read.tensor("sparse").to_dense(), torch::eye(2)));
  EXPECT_ERROR(read.integer("intger"), "'integer'");

  std::ifstream in(file);
  const std::string bytes(std::istreambuf_iterator<char>(in), {});
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] = static_cast<char>(changed[i] ^ (1 << (i % 8)));
    for (const std::string& bad : {changed, bytes.substr(0, i)}) {
      std::ofstream(file) << bad;
      EXPECT_THROW(read_state(file), DamagedCheckpoint) << i;
    }
  }
}

TEST_F(Checkpoints, TheFixtureOfVersion1Resumes) {
  fs::create_directories(out_);
  fs::copy("tests/callbacks/testdata/version1.ttckpt", out_ / "step-000000002.ttckpt");
  nn::Linear net = scale_by(0);
  optim::SGD sgd(net->parameters(), optim::SGDOptions(1).momentum(0.5));
  Trainer trainer(*net, sgd, TrainerOptions().max_steps(3));
  trainer.callbacks().add<Checkpointer>(CheckpointerOptions(out_).best("loss"));
  trainer.callbacks().add<Schedule>(warm_up(2));
  const auto& average =
      trainer.callbacks().add<WeightAverage>(WeightAverageOptions().decay(std::nullopt));
  const std::vector<float> inputs = {100, 100, 8};
  trainer.fit(
      inputs, inputs, [&](float x) { return net(floats({x})); },
      [](auto& y, float) { return y.sum(); });
  // The fixture's inputs were 2 and 4, so the momentum is 2, 5 and 10.5, at rates of 0.5, 0.75
  // and 1.
  EXPECT_EQ(net->weight.item<float>(), -15.25);
  EXPECT_FLOAT_EQ(average.weights()["weight"].item<float>(), (-1 - 4.75 - 15.25) / 3);
}

}  // namespace
}  // namespace torchtap
