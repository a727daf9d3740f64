#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <stdexcept>

#include <torch/data.h>
#include <torch/optim/sgd.h>

#include "torchtap/callbacks/callbacks.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

// Logs each event, and runs what a test has put under the event's name.
struct Script : Callback {
  void on(const std::string& event, Context& context) {
    log += event + " ";
    if (actions.contains(event)) actions[event](context);
  }
  void start_run(Context& c) override { on("run", c); }
  void end_run(Context& c) override { on("/run", c); }
  void start_epoch(Context& c) override { on("epoch", c); }
  void end_epoch(Context& c) override { on("/epoch", c); }
  void start_validation(Context& c) override { on("valid", c); }
  void end_validation(Context& c) override { on("/valid", c); }
  void start_batch(Context& c) override { on("batch", c); }
  void end_batch(Context& c) override { on("/batch", c); }
  void start_forward(Context& c) override { on("fwd", c); }
  void end_forward(Context& c) override { on("/fwd", c); }
  void start_loss(Context& c) override { on("loss", c); }
  void end_loss(Context& c) override { on("/loss", c); }
  void before_backward(Context& c) override { on("bwd", c); }
  void after_backward(Context& c) override { on("/bwd", c); }
  void before_step(Context& c) override { on("step", c); }
  void after_step(Context& c) override { on("/step", c); }
  void before_zero_grad(Context& c) override { on("zero", c); }
  void on_cancel(Context& c) override { on("cancel", c); }
  void on_exception(Context& c) override { on("error", c); }

  std::string log;
  std::map<std::string, std::function<void(Context&)>> actions;
};

void fail(Context& /*context*/) { throw std::runtime_error("from the callback"); }

// The loss is w * x, so a step at rate 1 takes x off the weight, which starts at 0.
class Events : public ::testing::Test {
 protected:
  std::vector<EpochLosses> fit(const std::vector<float>& inputs,
                               const TrainerOptions& options = {}) {
    Trainer trainer(*net_, optimizer_, options);
    trainer.callbacks().add("script", script_);
    const std::vector<float> held_out = {100};
    return trainer.fit(
        inputs, held_out, [&](float x) { return net_(floats({x})); },
        [](const Tensor& y, float) { return y.sum(); });
  }
  float weight() { return net_->weight.item<float>(); }
  void SetUp() override { list_.add("script", script_); }

  nn::Linear net_ = scale_by(0);
  torch::optim::SGD optimizer_{net_->parameters(), 1.0};
  std::shared_ptr<Script> script_ = std::make_shared<Script>();
  CallbackList list_;
};

TEST_F(Events, TheTrainerFiresThemAllInOrder) {
  script_->actions["/valid"] = [&](Context& c) { EXPECT_EQ(c.step(), 1); };
  script_->actions["fwd"] = [&](Context& c) {
    EXPECT_EQ(net_->is_training(), c.phase() == Phase::kTrain);
  };
  EXPECT_EQ(fit({2})[0].validation, -200);
  EXPECT_EQ(script_->log,
            "run epoch batch fwd /fwd loss /loss bwd /bwd step /step zero /batch "
            "valid batch fwd /fwd loss /loss /batch /valid /epoch /run ");
  EXPECT_TRUE(net_->is_training());
}

TEST_F(Events, AccumulationStepsOnTheMeanGradient) {
  fit({1, 3, 10}, TrainerOptions().accumulate(2));
  EXPECT_EQ(weight(), -12);
}

TEST_F(Events, AVetoSkipsOneAction) {
  const auto veto_at = [](int64_t step) {
    return [=](Context& c) {
      if (c.step() == step) c.veto();
    };
  };
  script_->actions = {
      {"bwd", veto_at(0)}, {"step", veto_at(1)}, {"zero", veto_at(2)}, {"valid", veto_at(4)}};
  EXPECT_TRUE(std::isnan(fit({1, 10, 100, 1000})[0].validation));
  EXPECT_EQ(weight(), -1200);
  script_->actions = {{"batch", [](Context& c) { c.veto(); }}};
  EXPECT_ERROR(fit({1}), "'script'", "nothing to veto");
}

TEST_F(Events, ABatchCancelledAfterBackwardLeaksNoGradient) {
  script_->actions["/bwd"] = [](Context& c) {
    if (c.step() == 0) c.cancel(Cancel::kBatch);
  };
  fit({1, 10});
  EXPECT_EQ(weight(), -10);
  EXPECT_THAT(script_->log, HasSubstr("/bwd cancel /batch batch"));
}

TEST_F(Events, CancellingAnEpochOrTheRunEndsWhatIsOpen) {
  script_->actions["batch"] = [](Context& c) {
    c.cancel(c.epoch() == 0 ? Cancel::kEpoch : Cancel::kRun);
  };
  EXPECT_EQ(fit({1, 2}, TrainerOptions().epochs(5)).size(), 2);
  EXPECT_EQ(script_->log,
            "run epoch batch cancel /batch /epoch epoch batch cancel /batch /epoch /run ");
}

TEST_F(Events, ALoopThatIgnoresACancellationIsTold) {
  auto run = list_.run(*net_);
  script_->actions["batch"] = [](Context& c) { c.cancel(Cancel::kBatch); };
  EXPECT_ERROR(run.batch(), "went on regardless");
  script_->actions = {{"/batch", [](Context& c) { c.cancel(Cancel::kRun); }}};
  run.batch().end();
  EXPECT_ERROR(run.batch(), "cancelled the run");
}

TEST_F(Events, AnErrorStillEndsEverything) {
  script_->actions["error"] = [](Context& c) { EXPECT_NE(c.exception(), nullptr); };
  script_->actions["bwd"] = fail;
  EXPECT_ERROR(fit({1}), "from the callback");
  EXPECT_THAT(script_->log, ::testing::EndsWith("bwd error /batch /epoch /run "));
}

TEST_F(Events, AnErrorInAnEndEventIsThrownOrKept) {
  script_->actions["/batch"] = fail;
  const Script& second = list_.add<Script>();
  const auto loop = [&](bool throws) {
    auto run = list_.run(*net_);
    auto batch = run.batch();
    if (throws) throw std::runtime_error("from the loop");
  };
  EXPECT_ERROR(loop(false), "from the callback");
  EXPECT_EQ(second.log, "run batch /batch error /run ");
  EXPECT_ERROR(loop(true), "from the loop");
  ASSERT_EQ(list_.suppressed_errors().size(), 1);
  EXPECT_ERROR(std::rethrow_exception(list_.suppressed_errors()[0]), "from the callback");
}

TEST_F(Events, AFailedStartEndsOnlyThoseThatStarted) {
  Script& second = list_.add<Script>();
  second.actions["run"] = fail;
  EXPECT_ERROR(list_.run(*net_), "from the callback");
  EXPECT_EQ(script_->log, "run error /run ");
  EXPECT_EQ(second.log, "run ");
}

TEST_F(Events, ACallbackSaysWhatItLacks) {
  auto run = list_.run(*net_);
  script_->actions["batch"] = [](Context& c) { c.optimizer(); };
  EXPECT_ERROR(run.batch(), "'script' needs the optimizer");
  script_->actions["batch"] = [](Context& c) { c.loss(); };
  EXPECT_ERROR(run.batch(), "'script' needs the loss");
}

TEST_F(Events, TheListMayChangeDuringAnEvent) {
  const auto late = std::make_shared<Script>();
  script_->actions["batch"] = [&](Context&) {
    list_.remove("script");
    list_.add("late", late);
  };
  {
    auto run = list_.run(*net_);
    run.batch().end();
    run.batch().end();
  }
  EXPECT_EQ(script_->log, "run batch /batch /run ");
  EXPECT_EQ(late->log, "run batch /batch /run ");
  list_.add<Script>();
  list_.add<Script>();
  list_.add<ProgressBar>();
  EXPECT_THAT(list_.names(), ElementsAre("ProgressBar", "late", "Script", "Script_2"));
  EXPECT_ERROR(list_.add("late", script_), "already a callback named");
}

struct Numbers : torch::data::Dataset<Numbers> {
  torch::data::Example<> get(size_t index) override {
    return {floats({static_cast<float>(index)}), floats({0})};
  }
  std::optional<size_t> size() const override { return 6; }
};

TEST_F(Events, TheTrainerTakesATorchLoaderAndShowsProgressOnlyOnATerminal) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  ASSERT_EQ(grantpt(terminal) + unlockpt(terminal), 0);
  std::FILE* screen = std::fopen(ptsname(terminal), "w");
  std::FILE* file = std::tmpfile();
  Trainer trainer(*net_, optimizer_, TrainerOptions().epochs(2).max_steps(4));
  trainer.callbacks().add<ProgressBar>(screen);
  trainer.callbacks().add<ProgressBar>(file);
  trainer.callbacks().add<Script>().actions["/batch"] = [](Context& c) {
    if (c.step() == 0) c.cancel(Cancel::kEpoch);
  };
  auto loader = torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
      Numbers().map(torch::data::transforms::Stack<>()), 2);
  trainer.fit(
      *loader, [&](auto& batch) { return net_(batch.data); },
      [](auto& y, auto&) { return y.sum(); });
  EXPECT_EQ(weight(), -16);
  // A terminal hands text on in its own time. Only once it is closed is there an end to read to.
  std::fclose(screen);
  std::string shown;
  for (char letter = 0; read(terminal, &letter, 1) == 1;) shown += letter;
  EXPECT_THAT(shown, HasSubstr("epoch 1  train batch 1  loss 0"));
  EXPECT_THAT(shown,
              ::testing::ContainsRegex("[0-9]+:[0-9][0-9]:[0-9][0-9] left  learning_rate 1"));
  EXPECT_EQ(std::ftell(file), 0);
}

}  // namespace
}  // namespace torchtap
