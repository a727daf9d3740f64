#include "torchtap/callbacks/diagnosis/internal/examination.h"

#include <algorithm>

#include <ATen/core/ivalue.h>
#include <torch/nn/module.h>

#include "absl/strings/ascii.h"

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

Examination::Examination(const std::shared_ptr<Panel>& panel,
                         std::shared_ptr<const TracedModel> model,
                         const ParameterHistory& parameters, std::shared_ptr<Sample> sample)
    : Tracing(trace, *model),
      panel_(panel),
      model_(std::move(model)),
      parameters_(parameters),
      sample_(std::move(sample)) {
  step = sample_->settings.step;
  phase = sample_->settings.phase;
  trace.modules = model_->modules;
  for (const auto& module : model_->snapshot.modules) {
    for (const auto& item : buffers_of(*module)) add_state(item.value(), -1);
  }
  for (int i = 0; const at::Tensor& tensor : parameters.tensors()) add_state(tensor, i++);
}

template <typename Action>
void Examination::for_rules(Action action) {
  const std::shared_ptr<Panel> panel = panel_.lock();
  if (!panel) return;
  const std::scoped_lock lock(panel->mutex);
  if (panel->current.get() != this) return;
  for (const auto& rule : panel->rules) action(*rule);
}

void Examination::measure(std::string_view key, const at::Tensor& tensor,
                          std::function<void(const TensorStats&)> then) {
  const std::scoped_lock lock(mutex_);
  if (has_ended_) return;
  const Source source = {.output = keys_[key]++, .name = std::string(key)};
  sample_->add_summary(source, tensor);
  waiting_.emplace_back(source, std::move(then));
}

bool Examination::is_in_eval_mode() const {
  const auto is_trainable = [](const auto& item) {
    return item->defined() && item->requires_grad();
  };
  bool has_trainable = false;
  for (const auto& module : model_->snapshot.modules) {
    if (std::ranges::none_of(parameters_of(*module), is_trainable)) continue;
    if (module->is_training()) return false;
    has_trainable = true;
  }
  return has_trainable;
}

void Examination::before(const Operation& operation, int op, const Tensors& inputs) {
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

void Examination::after(int op, const Tensors& outputs) {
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
  if (!is_sample || call.num_outputs() == 0 || !call.output(0).defined()) return;
  const CallNumber number = sample_->number(node, call);
  const Source source = {.node = node, .call = static_cast<int32_t>(number.index)};
  if (is_layer) {
    call.observe_grad_output(0,
                             [weak = weak_from_this(), place, source](const at::Tensor& gradient) {
                               const std::shared_ptr<Examination> self = weak.lock();
                               if (self)
                                 self->for_rules([&](HealthRule& rule) {
                                   rule.on_gradient(*self, {place, "", source, -1, gradient});
                                 });
                             });
  }
  if (number.is_repeat) return;
  const Sample::Timing timing(*sample_);
  const std::string_view function = activation_named(absl::AsciiStrToLower(place.type));
  const at::Tensor values = dense_values(call.output(0));
  if (values.defined()) {
    const Output output = {place, function, source, find(call.output(0)), values};
    for_rules([&](HealthRule& rule) { rule.on_output(*this, output); });
  } else if (!function.empty()) {
    sample_->skip(node,
                  "its output is sparse, nested, complex or meta, which has no channels to judge.");
  }
}

void Examination::end(const at::Tensor& loss) {
  note_passes_elsewhere();
  close();
  const VisibleWatches hidden(nullptr);
  if (const int value = loss.defined() ? find(loss) : -1; value >= 0) trace.roots.push_back(value);
  for_rules([this](HealthRule& rule) {
    if (is_exam) rule.end_exam(*this);
    if (is_sample) rule.end_sample(*this);
  });
}

void Examination::cancel() {
  close();
  forget();
  watches = nullptr;
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
}

void Examination::deliver(StepRecord& record) {
  const std::vector<Summary> summaries = std::exchange(record.summaries, {});
  absl::flat_hash_map<std::pair<std::string_view, int32_t>, const TensorStats*> results;
  for (const Summary& each : summaries)
    results[{each.source.name, each.source.output}] = &each.stats;
  for (const auto& [source, then] : waiting_) {
    if (const auto found = results.find({source.name, source.output}); found != results.end())
      then(*found->second);
  }
  record.scalars = std::move(kept_);
}

}  // namespace torchtap::internal
