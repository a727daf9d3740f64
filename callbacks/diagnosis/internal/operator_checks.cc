#include "torchtap/callbacks/diagnosis/internal/operator_checks.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "torchtap/base/libtorch/graph_observers.h"

namespace torchtap::internal {
namespace {

// It is not finite if an element is not.
void add_sum(Sample& sample, Source source, const at::Tensor& tensor) {
  if (!is_plain(tensor) || !tensor.is_floating_point() || tensor.element_size() < 2 ||
      sample.is_capturing())
    return;
  const Sample::Timing timing(sample);
  sample.add_scalar(std::move(source),
                    tensor.detach().sum(c10::promoteTypes(tensor.scalar_type(), at::kFloat)));
}

bool makes_masks(std::string_view op) {
  return op.starts_with("full") ||
         is_one_of(op, {"masked_fill", "fill", "where", "triu", "tril", "index_put"});
}

}  // namespace

OperatorChecks::OperatorChecks(std::shared_ptr<Tracing> tracing, std::shared_ptr<Sample> sample)
    : tracing_(std::move(tracing)), sample_(std::move(sample)) {}

void OperatorChecks::note(const Source& source, const at::Tensor& tensor) {
  const int mark = source.direction == Direction::kBackward ? gradients_checked_->load()
                                                            : tracing_->find(tensor);
  const std::scoped_lock lock(mutex_);
  notes_.try_emplace(source, mark);
  waits_for_a_module = false;
}

void OperatorChecks::check(int value, const at::Tensor& tensor) {
  is_checked_.resize(trace_.values.size());
  if (is_checked_[value] || waits_for_a_module) return;
  is_checked_[value] = true;
  add_sum(*sample_, {.output = value, .name = "value"}, tensor);
}

void OperatorChecks::before(const Operation& operation, int op, const Tracing::Tensors& inputs) {
  first_node_ = next_node_number();
  changes_a_view_ = operation.name != trace_.ops[op].name && !inputs.empty() && inputs[0].is_view();
}

void OperatorChecks::after(int index, const Tracing::Tensors& outputs) {
  const Trace::Op& op = trace_.ops[index];
  if (tracing_->model().modules[op.module].is_stock_leaf || Trace::passes_on(op.name) ||
      op.name.ends_with("_like") || op.name.find("empty") != std::string_view::npos)
    return;
  for (size_t i = 0; i < outputs.size(); ++i) check(op.outputs[i], outputs[i]);
  // Looking at the history of a changed view may change the order of its sums.
  if (outputs.empty() || !op.has_gradients_on || !outputs[0].requires_grad() || changes_a_view_ ||
      next_node_number() == first_node_)
    return;
  after_nodes(
      outputs[0], first_node_,
      [sample = sample_, count = gradients_checked_, index](const at::Tensor& gradient) {
        add_sum(
            *sample,
            {.direction = Direction::kBackward, .output = (*count)++, .name = absl::StrCat(index)},
            gradient);
      });
}

std::optional<OperatorChecks::Culprit> OperatorChecks::forward_culprit(
    int value, const std::vector<Scalar>& checks) const {
  struct Taint {
    int op = -1;
    bool is_mask = false, is_after_layer = false;
  };
  std::vector<std::optional<double>> sums(trace_.values.size());
  for (const auto& [source, mark] : notes_) {
    if (source.direction == Direction::kForward && mark >= 0 && mark < value) sums[mark] = 0;
  }
  for (const auto& [source, sum] : checks) {
    if (source.direction == Direction::kForward && std::cmp_less(source.output, sums.size()))
      sums[source.output] = sum;
  }
  std::vector<Taint> taints(sums.size());
  for (int index = 0; index <= trace_.values[value].op; ++index) {
    const Trace::Op& op = trace_.ops[index];
    Taint from;
    bool is_after_layer = tracing_->model().modules[op.module].is_stock_leaf;
    for (const int input : op.inputs) {
      if (taints[input].op >= 0 && (from.op < 0 || from.is_mask)) from = taints[input];
      is_after_layer |= taints[input].is_after_layer || trace_.values[input].needs_gradient;
    }
    for (const int output : op.outputs) {
      const double sum = sums[output].value_or(from.op >= 0 ? HUGE_VAL : 0);
      Taint& taint = taints[output];
      if (!std::isfinite(sum)) {
        const bool is_new = from.op < 0 || (from.is_mask && std::isnan(sum));
        taint = is_new ? Taint{index, makes_masks(op.name) && !std::isnan(sum)} : from;
      }
      taint.is_after_layer = is_after_layer;
    }
  }
  int op = taints[value].op;
  if (op < 0 || (taints[value].is_mask && !sums[value]))
    op = trace_.values[trace_.source_of(value)].op;
  if (op < 0) return std::nullopt;
  const Trace::Op& made = trace_.ops[op];
  Place place = tracing_->model().modules[made.module].place;
  place.op = made.name;
  return Culprit{place, taints[made.outputs[0]].is_after_layer};
}

std::optional<OperatorChecks::Culprit> OperatorChecks::culprit(const Source& of,
                                                               const std::vector<Scalar>& checks) {
  const std::scoped_lock lock(mutex_);
  const auto noted = notes_.find(of);
  if (noted == notes_.end() || noted->second < 0) return std::nullopt;
  if (of.direction == Direction::kForward) return forward_culprit(noted->second, checks);
  for (const auto& [source, sum] : checks) {
    size_t op = 0;
    if (source.direction != Direction::kBackward || source.output >= noted->second ||
        std::isfinite(sum) || !absl::SimpleAtoi(source.name, &op) || op >= trace_.ops.size())
      continue;
    Place place = tracing_->model().modules[trace_.ops[op].module].place;
    place.op = trace_.ops[op].name;
    return Culprit{place, true};
  }
  return std::nullopt;
}

}  // namespace torchtap::internal
