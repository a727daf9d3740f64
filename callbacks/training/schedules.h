// Learning-rate schedules.
//
//   callbacks.add<tt::Schedule>(tt::warm_up(100, tt::cosine(900)));
//   callbacks.add<tt::ReduceOnPlateau>("loss");
//
// They count an optimizer's steps, so accumulation and skipped steps do not shift them. Each gives
// a factor for every group's own rate, so they combine with each other and with changes by hand.

#ifndef TORCHTAP_CALLBACKS_TRAINING_SCHEDULES_H_
#define TORCHTAP_CALLBACKS_TRAINING_SCHEDULES_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <torch/arg.h>

#include "torchtap/base/libtorch/named.h"
#include "torchtap/callbacks/training/monitor.h"

namespace torchtap {

// The factor for a step, from the number of steps taken before it.
using RateFactor = std::function<double(int64_t steps)>;

// Rises in a line from 1 / `steps` to 1, which step number `steps` has. From there `then` counts
// from 0.
RateFactor warm_up(int64_t steps, RateFactor then = nullptr);
// Falls from 1 to `floor` along half a cosine, and stays there.
RateFactor cosine(int64_t steps, double floor = 0);
// PyTorch's OneCycleLR with the optimizer's rate as its peak. It leaves the momentum alone.
RateFactor one_cycle(int64_t steps, double rising_share = 0.3, double first = 1 / 25.0,
                     double last = 1 / 25e4);

// The name picks one of several optimizers. By default it is the first. A later run goes on
// counting.
class Schedule : public Callback {
 public:
  explicit Schedule(RateFactor factor, std::optional<std::string> optimizer = std::nullopt);

  // Before those that read the rates.
  int order() const override { return -10; }
  void start_batch(Context& context) override { apply(context); }
  void before_step(Context& context) override { apply(context); }
  void after_step(Context& context) override;
  void end_run(Context& context) override;
  void save_state(State& state) const override;
  void load_state(const State& state) override;

 private:
  void apply(Context& context);

  RateFactor factor_;
  std::optional<std::string> optimizer_;
  int64_t earlier_steps_ = 0;  // Of earlier runs.
  std::vector<double> base_, written_;
};

struct PlateauOptions {
  TORCH_ARG(double, factor) = 0.1;
  // The values without improvement that it lets pass.
  TORCH_ARG(int64_t, patience) = 10;
  // The values that it lets pass after a reduction, before it counts again.
  TORCH_ARG(int64_t, cooldown) = 0;
  TORCH_ARG(double, min_rate) = 0;
  TORCH_ARG(std::optional<std::string>, optimizer);
};

// PyTorch's ReduceLROnPlateau, whose default threshold is `min_delta(1e-4).relative(true)`.
class ReduceOnPlateau : public internal::Monitoring {
 public:
  explicit ReduceOnPlateau(Monitor monitor = {}, PlateauOptions options = {});

  void save_state(State& state) const override;
  void load_state(const State& state) override;

 private:
  void judge(Context& context, double value, bool is_best) override;

  PlateauOptions options_;
  int64_t waited_ = 0, cooling_ = 0;
};

enum class After : uint8_t { kStep, kEpoch };

// Drives one of LibTorch's own schedulers, which must outlive it and not be stepped otherwise. They
// cannot be saved, so a resumed run repeats the scheduler's steps, and then restores the rates.
class TorchScheduler : public internal::Monitoring {
 public:
  template <typename Scheduler>
  TorchScheduler(Scheduler& scheduler, After when,
                 std::optional<std::string> optimizer = std::nullopt)
      : Monitoring(std::nullopt),
        step_([&scheduler](double) { scheduler.step(); }),
        when_(when),
        optimizer_(std::move(optimizer)) {}
  // For ReduceLROnPlateauScheduler. Of the monitor, the name and the phase count.
  template <typename Scheduler>
  TorchScheduler(Scheduler& scheduler, Monitor monitor)
      : Monitoring(std::move(monitor)),
        step_([&scheduler](double value) { scheduler.step(static_cast<float>(value)); }) {}

  void start_run(Context& context) override;
  void end_batch(Context& context) override;
  void after_step(Context& context) override;
  void end_epoch(Context& context) override;
  void end_run(Context& context) override;
  void save_state(State& state) const override;
  void load_state(const State& state) override;

 private:
  void judge(Context& context, double value, bool is_best) override;
  void step_until(int64_t count);

  std::function<void(double)> step_;
  std::optional<After> when_;
  std::optional<std::string> optimizer_;
  const Context* context_ = nullptr;
  int64_t steps_ = 0, earlier_steps_ = 0;
  bool has_trained_outside_epochs_ = false;
  std::vector<double> values_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_TRAINING_SCHEDULES_H_
