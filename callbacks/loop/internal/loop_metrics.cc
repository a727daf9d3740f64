#include "torchtap/callbacks/loop/internal/loop_metrics.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/callbacks/recording/run_record.h"

namespace torchtap::internal {

constexpr MetricLog::From kRun = MetricLog::From::kRun;

LoopMetrics::Clock::time_point LoopMetrics::start_clock() {
  loading_ = {};
  return batch_start_ = Clock::now();
}

void LoopMetrics::begin_training_batch(bool wants_gradient_norm) {
  rates_.resize(context_.optimizers().size());
  for (Rates& each : rates_) each.are_final = false;
  divisor_ = 0;
  settled_.clear();
  read_rates();
  if (!wants_gradient_norm) return;
  size_t optimized = 0;  // A group may have been added.
  for (const auto& each : context_.optimizers()) optimized += count_parameters(*each.value);
  with_norm([&] {
    const RunRecord& record = context_.record();
    if (std::exchange(optimized_, optimized) != optimized || !norm_)
      norm_.emplace(context_.parameters(), record.ranks() != nullptr, record.failures(),
                    record.budget());
    if (!context_.lacks_gradient_norm()) norm_->begin(context_.account().sees_steps());
  });
}

std::optional<bool> LoopMetrics::check_gradients() {
  std::optional<bool> is_bad;
  if (norm_ && context_.phase() == Phase::kTrain)
    with_norm([&] {
      is_bad = context_.lacks_gradient_norm() ? norm_->spot_check(log_) : norm_->take_non_finite();
    });
  return is_bad;
}

void LoopMetrics::with_norm(absl::FunctionRef<void()> action) {
  if (!attempt(context_.record().failures().get(), GradientNorm::kName, action)) norm_.reset();
}

void LoopMetrics::set_loss(const at::Tensor& loss, double weight, double scale) {
  TORCH_CHECK(weight >= 0 && std::isfinite(weight), "Cannot log the metric 'loss' with the weight ",
              weight, ". A weight is finite and not negative, such as the number of examples.");
  loss_ = {};
  loss_weight_ = weight;
  read_rates();
  // The value is taken now, since the loop may go on to scale the tensor in place.
  attempt(context_.record().failures().get(), "the loss",
          [&] { loss_ = Number(loss).over(scale); });
}

void LoopMetrics::read_rates() {
  if (context_.phase() != Phase::kTrain) return;
  for (size_t i = 0; i < rates_.size(); ++i) {
    Rates& rates = rates_[i];
    if (!rates.exist || rates.are_final) continue;
    internal::read_rates(*context_.optimizers()[i].value, rates.of_groups);
    rates.exist = !rates.of_groups.empty();
  }
}

void LoopMetrics::settle_rates() {
  if (context_.has_optimizer() && !rates_.empty())
    rates_[context_.account().index_of(context_.optimizer())].are_final = true;
}

void LoopMetrics::begin_step() {
  read_rates();
  settle_rates();
}

void LoopMetrics::note_late_step(const torch::optim::Optimizer* optimizer, bool has_gradients) {
  settle_rates();
  settle_gradients(optimizer, has_gradients);
}

double LoopMetrics::gradient_divisor() {
  if (divisor_ != 0) return divisor_;
  const StepAccount& account = context_.account();
  const int64_t batches = account.averages() ? account.accumulated_batches(nullptr) : 1;
  return divisor_ =
             context_.scale_in_backward() * static_cast<double>(std::max<int64_t>(batches, 1));
}

void LoopMetrics::settle_gradients(const torch::optim::Optimizer* optimizer, bool has_gradients) {
  if (!norm_ || !norm_->is_measuring() || std::ranges::count(settled_, optimizer) > 0) return;
  settled_.push_back(optimizer);
  std::vector<at::Tensor> parameters;
  if (optimizer != nullptr) {
    append_parameters(*optimizer, parameters);
  } else {
    parameters = context_.parameters();
  }
  // A loop by hand can log each optimizer's norm itself.
  std::string name;
  if (optimizer != nullptr && context_.optimizers().size() > 1 && context_.infers_scopes())
    name = context_.optimizers()[context_.account().index_of(*optimizer)].name;
  with_norm([&] { norm_->settle(parameters, gradient_divisor(), has_gradients, name); });
}

void LoopMetrics::log_values() {
  std::exchange(loss_, {}).log(log_, Metric::kLoss, loss_weight_);
  if (context_.phase() != Phase::kTrain) return;
  for (size_t i = 0; i < rates_.size(); ++i) {
    const std::string& optimizer = context_.optimizers()[i].name;
    for (size_t group = 0; group < rates_[i].of_groups.size(); ++group) {
      std::string name(Metric::kLearningRate);
      if (!optimizer.empty()) absl::StrAppend(&name, "/", optimizer);
      if (group > 0) absl::StrAppend(&name, "/", group);
      log_.log(name, rates_[i].of_groups[group], 1, kRun);
    }
  }
  if (norm_) with_norm([&] { norm_->end(log_, gradient_divisor()); });
}

void LoopMetrics::withdraw() {
  loss_ = {};
  MetricLog unused;
  if (norm_) with_norm([&] { norm_->end(unused, 1); });
}

void LoopMetrics::log_times() {
  const Clock::time_point before = std::exchange(waiting_since_, Clock::now());
  if (context_.phase() != Phase::kTrain) return;
  using Seconds = std::chrono::duration<double>;
  log_.log(Metric::kStepSeconds, Seconds(waiting_since_ - batch_start_ - loading_).count(), 1,
           kRun);
  log_.log(Metric::kDataSeconds, Seconds(batch_start_ - before + loading_).count(), 1, kRun);
}

}  // namespace torchtap::internal
