#include "torchtap/callbacks/diagnosis/internal/examination.h"

#include <algorithm>

#include <ATen/core/ivalue.h>

#include "absl/strings/ascii.h"
#include "torchtap/base/class_name.h"

namespace torchtap::internal {
namespace {

std::string_view activation_named(std::string_view name) {
  for (const std::string_view each : {"relu", "relu6", "sigmoid", "tanh"}) {
    if (name == each) return each;
  }
  return {};
}

// Undefined if the tensor has no such form, or if that could be far larger.
at::Tensor dense_values(const at::Tensor& tensor) {
  if (tensor.is_quantized()) return tensor.dequantize();
  if (tensor.is_mkldnn()) return tensor.detach().to_dense();
  return is_plain(tensor) ? tensor.detach() : at::Tensor();
}

}  // namespace

void RuleSet::for_each(absl::FunctionRef<void(HealthRule&)> action) const {
  for (const std::shared_ptr<HealthRule>& each : rules) {
    HealthRule& rule = *each;
    try {
      action(rule);
    } catch (...) {
      if (!failures) throw;
      failures->note_exception("the findings of the rule " + class_name(typeid(rule)));
    }
  }
}

Examination::Examination(const std::shared_ptr<RuleSet>& rule_set, std::shared_ptr<Tracing> tracing,
                         const ParameterHistory& parameters, std::shared_ptr<Sample> sample)
    : Exam(tracing->trace()),
      rule_set_(rule_set),
      tracing_(std::move(tracing)),
      parameters_(parameters),
      sample_(std::move(sample)) {
  step = sample_->settings.step;
  phase = sample_->settings.phase;
  if (sample_->settings.account != Budget::kTraining) tracing_->charge_to(sample_->settings.budget);
  for (const auto& module : tracing_->model().snapshot.modules) {
    for (const auto& item : buffers_of(*module)) tracing_->add_state(item.value(), -1);
  }
  for (int i = 0; const at::Tensor& tensor : parameters.tensors()) tracing_->add_state(tensor, i++);
}

template <typename Action>
void Examination::for_rules(Action action) {
  const std::shared_ptr<RuleSet> rule_set = rule_set_.lock();
  if (!rule_set) return;
  const std::scoped_lock lock(rule_set->mutex);
  if (rule_set->current.get() != this || sample_->is_capturing()) return;
  rule_set->for_each(action);
}

bool Examination::is_in_eval_mode() const {
  const auto is_trainable = [](const auto& item) {
    return item->defined() && item->requires_grad();
  };
  bool has_trainable = false;
  for (const auto& module : tracing_->model().snapshot.modules) {
    if (std::ranges::none_of(parameters_of(*module), is_trainable)) continue;
    if (is_training(*module)) return false;
    has_trainable = true;
  }
  return has_trainable;
}

void Examination::before(const Operation& operation, int op, const Tracing::Tensors& inputs) {
  if (!is_exam) return;
  c10::SmallVector<const at::Tensor*, 4> tensors;
  for (const at::Tensor& input : inputs) tensors.push_back(&input);
  const OperatorCall call = {op,
                             trace.ops[op].name,
                             {tensors.data(), tensors.size()},
                             [&](std::string_view name) -> std::optional<double> {
                               const c10::IValue* value = operation.argument(name);
                               if (value != nullptr && value->isTensor())
                                 return value->toTensor().defined() ? 1 : 0;
                               if (value == nullptr || !value->isScalar()) return std::nullopt;
                               return value->toScalar().toDouble();
                             }};
  for_rules([&](HealthRule& rule) { rule.on_operator(*this, call); });
}

void Examination::after(int op, const Tracing::Tensors& outputs) {
  const Trace::Op& done = trace.ops[op];
  const std::string_view function = is_sample ? activation_named(done.name) : "";
  if (function.empty() || trace.modules[done.module].is_stock_leaf || !is_plain(outputs[0])) return;
  const Place place = trace.place_of(op);
  const at::Tensor values = outputs[0].detach();
  const Output output = {
      place,
      function,
      {.node = done.module, .call = function_calls_[{done.module, function}]++, .op = place.op},
      done.outputs[0],
      values};
  for_rules([&](HealthRule& rule) { rule.on_output(*this, output); });
}

void Examination::on_call(size_t node, const Place& place, bool is_layer, Call& call) {
  sample_->settings.budget->stream.follow();  // A validation batch has no backward pass to tell it.
  if (!is_sample || call.num_outputs() == 0 || !call.output(0).defined()) return;
  const CallNumber number = sample_->number(node, call);
  const Source source = {.node = node, .call = static_cast<int32_t>(number.index)};
  if (is_layer) {
    sample_->on_gradient(call.output(0), [weak = weak_from_this(), place, source](
                                             Sample& /*sample*/, const at::Tensor& gradient) {
      const std::shared_ptr<Examination> self = weak.lock();
      if (self)
        self->for_rules(
            [&](HealthRule& rule) { rule.on_gradient(*self, {place, "", source, -1, gradient}); });
    });
  }
  if (number.is_repeat) return;
  const Sample::Timing timing(*sample_);
  const std::string_view function = activation_named(absl::AsciiStrToLower(place.type));
  const at::Tensor values = dense_values(call.output(0));
  if (values.defined()) {
    const Output output = {place, function, source, value_of(call.output(0)), values};
    for_rules([&](HealthRule& rule) { rule.on_output(*this, output); });
  } else if (!function.empty()) {
    sample_->skip(node,
                  "its output is sparse, nested, complex or meta, which has no channels to judge.");
  }
}

void Examination::complete(const at::Tensor& loss) {
  const VisibleInterceptors hidden(nullptr);
  const Sample::Timing timing(*sample_);
  tracing_->complete(loss);
  has_rivals = is_exam && phase == Phase::kTrain && trace.has_rivals();
  for_rules([this](HealthRule& rule) {
    if (is_exam) rule.end_exam(*this);
    if (is_sample) rule.end_sample(*this);
  });
  tracing_->rethrow();
}

void Examination::stop() {
  tracing_->remove(*this);
  observers = nullptr;
}

}  // namespace torchtap::internal
