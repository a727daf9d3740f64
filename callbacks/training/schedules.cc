#include "torchtap/callbacks/training/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/callbacks/loop/context.h"
#include "torchtap/callbacks/loop/state.h"

namespace torchtap {
namespace {

using torch::optim::Optimizer;

// From `from` at 0 to `to` at 1 and beyond.
double along_cosine(double from, double to, double share) {
  return to + ((from - to) / 2 * (std::cos(std::numbers::pi * std::min(share, 1.0)) + 1));
}

Optimizer& pick(const Context& context, const std::optional<std::string>& name) {
  if (name) return context.optimizer(*name);
  return context.has_optimizer() ? *context.optimizers().front().value : context.optimizer();
}

std::vector<double> rates_of(const Optimizer& optimizer) {
  std::vector<double> rates;
  internal::read_rates(optimizer, rates);
  TORCH_CHECK(
      !rates.empty(),
      "The optimizer's options have no learning rate to schedule. Give them get_lr and set_lr.");
  return rates;
}

}  // namespace

RateFactor warm_up(int64_t steps, RateFactor then) {
  TORCH_CHECK(steps >= 0, "A warm-up cannot take ", steps, " steps.");
  return [steps, then = std::move(then)](int64_t taken) {
    if (taken >= steps) return then ? then(taken - steps) : 1.0;
    const auto length = static_cast<double>(steps);
    return std::lerp(1 / length, 1.0, static_cast<double>(taken) / length);
  };
}

RateFactor cosine(int64_t steps, double floor) {
  TORCH_CHECK(steps >= 1, "A cosine schedule needs at least 1 step, not ", steps, ".");
  return [=](int64_t taken) {
    return along_cosine(1, floor, static_cast<double>(taken) / static_cast<double>(steps));
  };
}

RateFactor one_cycle(int64_t steps, double rising_share, double first, double last) {
  const double peak = (rising_share * static_cast<double>(steps)) - 1;
  TORCH_CHECK(peak > 0 && rising_share < 1, "A cycle of ", steps,
              " steps cannot rise for a share of ", rising_share,
              ". It needs more than one step to rise, and some to fall.");
  return [=](int64_t taken) {
    const auto now = static_cast<double>(taken);
    return now <= peak
               ? along_cosine(first, 1, now / peak)
               : along_cosine(1, last, (now - peak) / (static_cast<double>(steps - 1) - peak));
  };
}

Schedule::Schedule(RateFactor factor, std::optional<std::string> optimizer)
    : factor_(std::move(factor)), optimizer_(std::move(optimizer)) {
  TORCH_CHECK(factor_, "A Schedule needs a function, such as tt::cosine(1000).");
}

void Schedule::apply(Context& context) {
  if (context.phase() != Phase::kTrain) return;
  Optimizer& optimizer = pick(context, optimizer_);
  const int64_t steps = earlier_steps_ + context.account().steps_taken(&optimizer);
  const double factor = factor_(steps);
  TORCH_CHECK(factor >= 0 && std::isfinite(factor), "The schedule gives the factor ", factor,
              " after ", steps, " steps.");
  std::vector<double> rates = rates_of(optimizer);
  for (size_t i = 0; i < rates.size(); ++i) {
    if (i == base_.size()) {
      base_.push_back(rates[i]);
    } else if (rates[i] != written_[i] && rates[i] != 0 && written_[i] != 0) {
      base_[i] *= rates[i] / written_[i];  // Something else has changed the rate.
    }
    rates[i] = base_[i] * factor;
  }
  internal::write_rates(optimizer, rates);
  written_ = std::move(rates);
}

// A step may be noticed only in the next batch, after that batch's rates have been set.
void Schedule::after_step(Context& context) {
  if (context.account().was_step_late()) apply(context);
}

void Schedule::end_run(Context& context) {
  if (context.has_optimizer())
    earlier_steps_ += context.account().steps_taken(&pick(context, optimizer_));
}

void Schedule::save_state(State& state) const {
  state.set("earlier_steps", earlier_steps_);
  state.set("base", base_);
  state.set("written", written_);
}

void Schedule::load_state(const State& state) {
  earlier_steps_ = state.integer("earlier_steps");
  base_ = state.numbers("base");
  written_ = state.numbers("written");
}

ReduceOnPlateau::ReduceOnPlateau(Monitor monitor, PlateauOptions options)
    : Monitoring(std::move(monitor)), options_(std::move(options)) {
  TORCH_CHECK(
      options_.factor() > 0 && options_.factor() < 1 && options_.patience() >= 0,
      "ReduceOnPlateau needs a factor between 0 and 1, and a patience that is not negative.");
}

void ReduceOnPlateau::judge(Context& context, double /*value*/, bool is_best) {
  Optimizer& optimizer = pick(context, options_.optimizer());
  waited_ = is_best || cooling_ > 0 ? 0 : waited_ + 1;
  cooling_ = std::max<int64_t>(cooling_ - 1, 0);
  if (waited_ <= options_.patience()) return;
  std::vector<double> rates = rates_of(optimizer);
  for (double& rate : rates)
    rate = std::min(rate, std::max(rate * options_.factor(), options_.min_rate()));
  internal::write_rates(optimizer, rates);
  waited_ = 0;
  cooling_ = options_.cooldown();
}

void ReduceOnPlateau::save_state(State& state) const {
  Monitoring::save_state(state);
  state.set("waited", waited_);
  state.set("cooling", cooling_);
}

void ReduceOnPlateau::load_state(const State& state) {
  Monitoring::load_state(state);
  waited_ = state.integer("waited");
  cooling_ = state.integer("cooling");
}

void TorchScheduler::step_until(int64_t count) {
  for (; steps_ < count; ++steps_) step_(when_ ? 0 : values_.at(steps_));
}

void TorchScheduler::start_run(Context& context) {
  Monitoring::start_run(context);
  context_ = &context;
  earlier_steps_ = steps_;
  has_trained_outside_epochs_ = false;
}

void TorchScheduler::end_batch(Context& context) {
  has_trained_outside_epochs_ |= context.phase() == Phase::kTrain;
}

void TorchScheduler::after_step(Context& context) {
  if (when_ == After::kStep)
    step_until(earlier_steps_ + context.account().steps_taken(&pick(context, optimizer_)));
}

void TorchScheduler::end_epoch(Context& context) {
  has_trained_outside_epochs_ = false;
  if (when_ == After::kEpoch && !context.failed()) step_until(steps_ + 1);
}

void TorchScheduler::judge(Context& /*context*/, double value, bool /*is_best*/) {
  values_.push_back(value);
  step_until(std::ssize(values_));
}

void TorchScheduler::end_run(Context& context) {
  Monitoring::end_run(context);
  TORCH_CHECK(when_ != After::kEpoch || !has_trained_outside_epochs_ || context.failed(),
              "The scheduler is to step after each epoch, but the loop has none. Open them with "
              "run.epoch().");
}

void TorchScheduler::save_state(State& state) const {
  Monitoring::save_state(state);
  state.set("steps", steps_);
  state.set("earlier_steps", earlier_steps_);
  state.set("values", values_);
}

void TorchScheduler::load_state(const State& state) {
  Monitoring::load_state(state);
  TORCH_CHECK(steps_ <= state.integer("steps"),
              "The scheduler is past the checkpoint, and cannot go back. Make a new one.");
  std::vector<std::vector<double>> rates;
  for (const auto& each : context_->optimizers())
    internal::read_rates(*each.value, rates.emplace_back());
  earlier_steps_ = state.integer("earlier_steps");
  values_ = state.numbers("values");
  step_until(state.integer("steps"));
  for (size_t i = 0; i < rates.size(); ++i)
    internal::write_rates(*context_->optimizers()[i].value, rates[i]);
}

}  // namespace torchtap
