#include "torchtap/callbacks/loop/internal/loss_reading.h"

#include <algorithm>
#include <cmath>

#include <ATen/core/Reduction.h>
#include <ATen/core/grad_mode.h>

#include "torchtap/base/libtorch/graph_observers.h"
#include "torchtap/hooks/intercept/operator_interceptor.h"

namespace torchtap::internal {
namespace {

bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_meta() &&
         !tensor.is_complex() && tensor.numel() > 0;
}

bool is_plain_array(const at::Tensor& tensor, at::ScalarType type) {
  return tensor.is_cpu() && tensor.scalar_type() == type && tensor.is_contiguous() &&
         !tensor.is_neg() && !tensor._is_zerotensor();
}

// As `argmax` has it, a row's answer is its first largest score, and a NaN is the largest of all.
bool has_answer(const float* row, int64_t classes, int64_t answer) {
  const float score = row[answer];
  const bool is_nan = std::isnan(score);
  return std::all_of(row, row + answer,
                     [=](float each) { return is_nan ? !std::isnan(each) : each < score; }) &&
         (is_nan ||
          std::all_of(row + answer + 1, row + classes, [=](float each) { return each <= score; }));
}

// For a small batch, ATen's operators would take longer than the loss itself.
void count_right_rows(const LossCall& call, LossReading& into) {
  const auto* scores = static_cast<const float*>(call.input.const_data_ptr());
  const auto* targets = static_cast<const int64_t*>(call.target.const_data_ptr());
  const int64_t classes = call.input.size(1);
  int64_t counted = 0;
  int64_t right = 0;
  for (int64_t row = 0; row < call.input.size(0); ++row) {
    const int64_t target = targets[row];
    if (target == call.ignore_index || target < 0 || target >= classes) continue;
    ++counted;
    right += has_answer(scores + (row * classes), classes, target) ? 1 : 0;
  }
  into.targets = static_cast<double>(counted);
  into.accuracy = Number(static_cast<double>(right) / into.targets);
}

void read_class_accuracy(const LossCall& call, LossReading& into) {
  if (call.input.dim() == 2 && call.target.dim() == 1 && is_plain_array(call.input, at::kFloat) &&
      is_plain_array(call.target, at::kLong))
    return count_right_rows(call, into);
  const int64_t dim = call.input.dim() > 1 ? 1 : 0;
  const at::Tensor target = call.target.is_floating_point() ? call.target.argmax(dim) : call.target;
  const at::Tensor counts = target.ne(call.ignore_index.value_or(-1));
  const at::Tensor counted = counts.sum();
  const at::Tensor right = call.input.argmax(dim).eq(target).logical_and(counts).sum();
  into.accuracy = Number(right.div(counted));
  // A weight must be known on the host, so on a device the ignored targets count in it.
  into.targets = target.is_cpu() ? counted.item<double>() : static_cast<double>(target.numel());
}

}  // namespace

void LossReader::read_binary_accuracy(const LossCall& call, LossReading& into) {
  const at::Tensor& target = call.target;
  if (!has_binary_targets_)
    has_binary_targets_ = target.eq(0).logical_or(target.eq(1)).all().item<bool>();
  if (!*has_binary_targets_) return;
  const double threshold = call.input_kind == LossCall::kLogit ? 0 : 0.5;
  into.accuracy = Number(call.input.gt(threshold).eq(target.gt(0.5)));
}

LossReading LossReader::read(const LossCall& call) {
  const VisibleInterceptors hidden(nullptr);
  const at::NoGradGuard no_grad;
  LossReading reading = {call.name, call.reduction, Number(call.result)};
  if (call.result.requires_grad() && !call.result.is_leaf()) {
    reading.passed = std::make_shared<std::atomic<bool>>(false);
    after_node(call.result, [passed = reading.passed](const at::Tensor&) { *passed = true; });
  }
  if (!is_dense(call.input) || !is_dense(call.target) || is_capturing(call.input.device()))
    return reading;
  reading.targets = static_cast<double>(std::max(call.input.numel(), call.target.numel()));
  if (call.input_kind == LossCall::kScores) read_class_accuracy(call, reading);
  if (call.input_kind > LossCall::kScores) read_binary_accuracy(call, reading);
  return reading;
}

}  // namespace torchtap::internal
