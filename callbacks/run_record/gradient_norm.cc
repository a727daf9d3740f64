#include "torchtap/callbacks/run_record/gradient_norm.h"

#include <atomic>
#include <cmath>
#include <mutex>
#include <optional>
#include <utility>

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include "torchtap/base/libtorch/leaf_observers.h"
#include "torchtap/records/stats/summarize.h"

namespace torchtap::internal {

struct GradientNorm::State {
  // A parameter's latest measurement, as one or the other.
  struct Part {
    std::optional<double> square;
    at::Tensor norm_on_device;
    bool is_settled = false;
  };

  void measure(size_t index, const at::Tensor& gradient) {
    if (!measuring || gradient.is_meta() || gradient.is_nested()) return;
    Part part;
    if (gradient.is_cpu()) {
      part.square = sum_of_squares(gradient.is_complex() ? gradient.detach().abs() : gradient);
    } else {
      at::Tensor values = gradient.detach();
      if (values.layout() != at::kStrided)
        values = (values.is_sparse() ? values.coalesce() : values).values();
      const at::ScalarType wide = c10::promoteTypes(values.scalar_type(), at::kFloat);
      part.norm_on_device = at::linalg_vector_norm(values, 2, std::nullopt, false, wide);
    }
    const std::scoped_lock lock(mutex);
    if (!parts[index].is_settled) parts[index] = std::move(part);
  }

  std::atomic<bool> measuring = false;
  std::mutex mutex;
  std::vector<Part> parts;
};

GradientNorm::GradientNorm(const std::vector<at::Tensor>& parameters)
    : state_(std::make_shared<State>()) {
  state_->parts.resize(parameters.size());
  for (const at::Tensor& parameter : parameters) {
    if (!parameter.is_leaf()) continue;
    indices_[parameter.unsafeGetTensorImpl()] = observers_.size();
    observers_.push_back(
        observe_leaf(parameter, LeafEvent::kAccumulated,
                     [state = state_, index = observers_.size()](const at::Tensor& gradient) {
                       state->measure(index, gradient);
                     }));
  }
}

void GradientNorm::begin() { state_->measuring = true; }

bool GradientNorm::is_measuring() const { return state_->measuring; }

void GradientNorm::settle(const std::vector<at::Tensor>& parameters) {
  const std::scoped_lock lock(state_->mutex);
  for (const at::Tensor& parameter : parameters) {
    const auto found = indices_.find(parameter.unsafeGetTensorImpl());
    if (found == indices_.end()) continue;
    State::Part& part = state_->parts[found->second];
    part.is_settled = part.square || part.norm_on_device.defined();
  }
}

void GradientNorm::end(MetricLog& log, double divisor) {
  if (!state_->measuring.exchange(false)) return;
  std::optional<double> squares;
  std::vector<at::Tensor> norms;
  const std::scoped_lock lock(state_->mutex);
  for (State::Part& each : state_->parts) {  // In a fixed order, whichever came first.
    const auto [square, norm, is_settled] = std::exchange(each, {});
    if (square) squares = squares.value_or(0) + *square;
    if (norm.defined()) norms.push_back(norms.empty() ? norm : norm.to(norms[0].device()));
  }
  if (!norms.empty()) {
    if (squares) norms.push_back(norms[0].new_full({}, std::sqrt(*squares)));
    log.log(Metric::kGradientNorm, at::linalg_vector_norm(at::stack(norms)).div(divisor), 1,
            MetricLog::From::kRun);
  } else if (squares) {
    log.log(Metric::kGradientNorm, std::sqrt(*squares) / divisor, 1, MetricLog::From::kRun);
  }
}

}  // namespace torchtap::internal
