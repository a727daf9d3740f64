#include "torchtap/callbacks/loop/internal/gradient_norm.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <optional>
#include <utility>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "torchtap/base/libtorch/backward_pass.h"
#include "torchtap/base/libtorch/gradient_observers.h"
#include "torchtap/callbacks/loop/step_account.h"
#include "torchtap/hooks/intercept/operator_interceptor.h"
#include "torchtap/records/stats/summarize.h"

namespace torchtap::internal {

namespace {

bool has_values(const at::Tensor& gradient) {
  return gradient.defined() && !gradient.is_meta() && !gradient.is_nested() && gradient.numel() > 0;
}

// One kernel takes all that have the same device and dtype.
std::vector<at::Tensor> norms_on_device(const std::vector<at::Tensor>& gradients) {
  std::vector<at::Tensor> norms(gradients.size());
  for (size_t first = 0; first < norms.size(); ++first) {
    if (norms[first].defined()) continue;
    const at::Tensor& like = gradients[first];
    std::vector<size_t> indices;
    std::vector<at::Tensor> alike;
    for (size_t i = first; i < norms.size(); ++i) {
      const at::Tensor& each = gradients[i];
      if (each.device() != like.device() || each.scalar_type() != like.scalar_type()) continue;
      indices.push_back(i);
      alike.push_back(each.layout() == at::kStrided
                          ? each
                          : (each.is_sparse() ? each.coalesce() : each).values());
    }
    const at::ScalarType wide = c10::promoteTypes(like.scalar_type(), at::kFloat);
    for (size_t i = 0; at::Tensor& norm : at::_foreach_norm(alike, 2, wide))
      norms[indices[i++]] = std::move(norm);
  }
  return norms;
}

// The norm of all, each times its factor, and of further values whose squares add up to `squares`.
OnDevice<double> joint_norm(std::vector<at::Tensor> norms, std::vector<double> factors,
                            double squares) {
  for (at::Tensor& norm : norms) norm = norm.to(norms[0].device());
  const at::Tensor all = at::stack(norms);
  return {current_stream(all.device()),
          {all},
          [factors = std::move(factors), squares, type = all.scalar_type()](Arrived data) {
            double sum = squares;
            for (const double factor : factors) sum += std::pow(factor * data.next(type), 2);
            return std::sqrt(sum);
          }};
}

}  // namespace

struct GradientNorm::State {
  // The latest measurement of one parameter's gradient.
  struct Part {
    bool has_norm() const { return square || norm_on_device.defined(); }

    GradientVersion version;
    int64_t clearings = 0;  // Before it was taken.
    std::optional<double> square;
    at::Tensor norm_on_device;
    double factor = 1;
    bool is_due = false, is_settled = false;
  };

  // Measures the parts that are due. Precondition: the mutex is held.
  void measure() {
    const Budget::Charge charge(budget.get(), Budget::kGradientNorm,
                                Budget::Work::kMayLaunchKernels);
    const VisibleInterceptors hidden(nullptr);
    const at::NoGradGuard no_grad;
    std::vector<Part*> on_device;
    std::vector<at::Tensor> gradients;
    // From the first layer on, since backward has just left its gradient in the cache.
    for (size_t i = 0; i < parts.size(); ++i) {
      Part& part = parts[i];
      if (!std::exchange(part.is_due, false)) continue;
      part.square.reset();
      part.norm_on_device.reset();
      const at::Tensor& parameter = parameters[i];
      if (!has_values(parameter.grad())) continue;
      if (parameter.grad().is_cpu()) {
        part.square = sum_of_squares(parameter.grad());
        if (!std::isfinite(*part.square)) has_non_finite = true;
      } else {
        on_device.push_back(&part);
        gradients.push_back(parameter.grad());
      }
    }
    if (budget->stream.is_capturing()) return void(has_failed = true);
    for (size_t i = 0; at::Tensor& norm : norms_on_device(gradients))
      on_device[i++]->norm_on_device = std::move(norm);
  }

  // On a thread of autograd's. Returns true for the first gradient of a pass.
  bool on_accumulated(size_t index, const at::Tensor& gradient) {
    const std::scoped_lock lock(mutex);
    if (parts[index].is_settled) return false;
    parts[index] = {.version = GradientVersion(gradient),
                    .clearings = clearings,
                    .square = std::nullopt,
                    .norm_on_device = {},
                    .is_due = measures_in_backward};
    return measures_in_backward &&
           std::exchange(latest_pass, current_backward_pass()) != current_backward_pass();
  }

  void on_end_of_backward() {
    const std::scoped_lock lock(mutex);
    // The norm of the other gradients would pass for that of all.
    if (!attempt(failures.get(), kName, [this] { measure(); })) has_failed = true;
  }

  std::atomic<bool> is_measuring = false, measures_in_backward = true, has_failed = false;
  std::atomic<bool> has_non_finite = false;
  std::shared_ptr<Failures> failures;
  std::shared_ptr<Budget> budget;
  std::vector<at::Tensor> parameters;
  std::atomic<int64_t> clearings = 0;
  std::mutex mutex;
  std::vector<Part> parts;
  int latest_pass = -1;
};

GradientNorm::GradientNorm(const std::vector<at::Tensor>& parameters, bool has_ranks,
                           std::shared_ptr<Failures> failures, std::shared_ptr<Budget> budget)
    : has_ranks_(has_ranks), state_(std::make_shared<State>()) {
  state_->failures = std::move(failures);
  state_->budget = std::move(budget);
  for (const at::Tensor& parameter : parameters) {
    if (!parameter.is_leaf()) continue;
    indices_[parameter.unsafeGetTensorImpl()] = state_->parameters.size();
    state_->parameters.emplace_back(parameter);
  }
  state_->parts.resize(state_->parameters.size());
}

// Between the batches that are measured, a gradient's way has no observer in it.
void GradientNorm::observe() {
  for (size_t index = observers_.size(); index < state_->parameters.size(); ++index) {
    const auto observer = [state = state_, index](const at::Tensor& gradient) {
      if (state->is_measuring && state->on_accumulated(index, gradient))
        at_end_of_backward([state] { state->on_end_of_backward(); });
    };
    observers_.push_back(
        observe_leaf(state_->parameters[index], LeafEvent::kAccumulated, observer));
  }
}

std::optional<bool> GradientNorm::spot_check(MetricLog& log) {
  constexpr int64_t kElementsOnCpu = 256, kLargestOnDevice = int64_t{1} << 20;
  constexpr size_t kTensorsOnDevice = 4;
  const VisibleInterceptors hidden(nullptr);
  observers_.clear();
  double squares = 0;
  std::vector<at::Tensor> on_device;
  for (const at::Tensor& parameter : state_->parameters) {
    const at::Tensor& gradient = parameter.grad();
    if (!has_values(gradient)) continue;
    if (gradient.is_cpu()) {
      squares += sum_of_first_squares(gradient, kElementsOnCpu);
    } else if (gradient.numel() <= kLargestOnDevice) {
      on_device.push_back(gradient);
      if (on_device.size() == kTensorsOnDevice) break;
    }
  }
  if (!std::isfinite(squares)) log.log(Metric::kGradientNorm, squares, 1, MetricLog::From::kRun);
  if (on_device.empty()) return !std::isfinite(squares);
  if (state_->budget->stream.is_capturing()) return std::nullopt;
  const at::NoGradGuard no_grad;
  log.log_unless_finite(Metric::kGradientNorm, joint_norm(norms_on_device(on_device),
                                                          std::vector(on_device.size(), 1.0), 0));
  return std::nullopt;
}

void GradientNorm::begin(bool sees_steps) {
  const Budget::Charge charge(state_->budget.get(), Budget::kGradientNorm);
  observe();
  has_settled_ = false;
  state_->measures_in_backward = !has_ranks_ || !sees_steps;
  state_->is_measuring = true;
}

bool GradientNorm::is_measuring() const { return state_->is_measuring; }

std::optional<bool> GradientNorm::take_non_finite() {
  if (!state_->is_measuring || !state_->measures_in_backward) return std::nullopt;
  return state_->has_non_finite.exchange(false);
}

void GradientNorm::note_cleared() { ++state_->clearings; }

void GradientNorm::settle(const std::vector<at::Tensor>& parameters, double divisor,
                          bool has_gradients, const std::string& name) {
  has_settled_ = true;
  if (!name.empty()) named_parts_.push_back({absl::StrCat(Metric::kGradientNorm, "/", name), {}});
  const std::scoped_lock lock(state_->mutex);
  for (const at::Tensor& parameter : parameters) {
    const auto found = indices_.find(parameter.unsafeGetTensorImpl());
    if (found == indices_.end()) continue;
    if (!name.empty()) named_parts_.back().second.push_back(found->second);
    State::Part& part = state_->parts[found->second];
    if (std::exchange(part.is_settled, true) || !has_gradients) continue;
    // Without a norm, the gradient may come from an earlier batch.
    const bool is_in_doubt = !part.has_norm() || part.clearings != state_->clearings;
    if (!has_ranks_ && !is_in_doubt) continue;
    const at::Tensor& gradient = parameter.grad();
    const bool has_changed = !gradient.defined() || GradientVersion(gradient) != part.version;
    // A gradient that the loop has changed is taken to be unscaled and averaged already.
    part.is_due = has_ranks_ || has_changed;
    if (has_changed) part.factor = divisor;
  }
  if (std::ranges::any_of(state_->parts, &State::Part::is_due)) state_->measure();
}

void GradientNorm::log_norm(MetricLog& log, std::string_view name, const std::vector<size_t>& parts,
                            double divisor) const {
  std::optional<double> squares;
  std::vector<at::Tensor> norms;
  std::vector<double> factors;
  for (const size_t index : parts) {
    const State::Part& part = state_->parts[index];
    const double factor = part.factor / divisor;
    if (part.square) squares = squares.value_or(0) + (factor * factor * *part.square);
    if (!part.norm_on_device.defined()) continue;
    norms.push_back(part.norm_on_device);
    factors.push_back(factor);
  }
  if (!norms.empty()) {
    log.log(name, joint_norm(std::move(norms), std::move(factors), squares.value_or(0)), 1,
            MetricLog::From::kRun);
  } else if (squares) {
    log.log(name, std::sqrt(*squares), 1, MetricLog::From::kRun);
  }
}

void GradientNorm::end(MetricLog& log, double divisor) {
  if (!state_->is_measuring.exchange(false)) return;
  const Budget::Charge charge(state_->budget.get(), Budget::kGradientNorm);
  const VisibleInterceptors hidden(nullptr);
  const std::scoped_lock lock(state_->mutex);
  const absl::Cleanup clear = [this] {
    std::ranges::fill(state_->parts, State::Part());
    named_parts_.clear();
  };
  if (state_->has_failed.exchange(false) || state_->budget->stream.is_capturing()) return;
  std::vector<size_t> all;  // In a fixed order, whichever came first.
  all.reserve(state_->parts.size());
  for (size_t i = 0; i < state_->parts.size(); ++i) {
    if (state_->parts[i].is_settled || !(has_settled_ || has_ranks_)) all.push_back(i);
  }
  log_norm(log, Metric::kGradientNorm, all, divisor);
  for (const auto& [name, parts] : named_parts_) log_norm(log, name, parts, divisor);
}

}  // namespace torchtap::internal
