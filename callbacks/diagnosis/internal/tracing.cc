#include "torchtap/callbacks/diagnosis/internal/tracing.h"

#include <algorithm>

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>

#include "torchtap/base/libtorch/backward_pass.h"
#include "torchtap/hooks/intercept/dispatch.h"

namespace torchtap::internal {
namespace {

constexpr size_t kMaxOps = 200000;

// The plain number that it multiplies or divides by, and otherwise 1.
double factor_of(const Operation& operation) {
  if (!is_one_of(without_in_place(operation.name), {"mul", "div"})) return 1;
  const c10::IValue factor = operation.values()[1];
  return factor.isDouble() || factor.isInt() ? factor.toScalar().toDouble() : 1;
}

// Such a call is about to fail. Leaving it out lets rules count on an operator's inputs.
bool lacks_a_required_tensor(const Operation& operation) {
  for (size_t i = 0; const c10::IValue& value : operation.values()) {
    if (value.isTensor() && !value.toTensor().defined() &&
        operation.schema()->arguments()[i].type()->kind() == c10::TypeKind::TensorType)
      return true;
    ++i;
  }
  return false;
}

}  // namespace

TracedModel::TracedModel(Module& root) : snapshot(root) {
  modules.reserve(snapshot.modules.size());
  for (size_t node = 0; node < snapshot.modules.size(); ++node) {
    const Module& module = *snapshot.modules[node];
    const bool is_stock = is_stock_class(type_of(module));
    const std::string& type = snapshot.tree.nodes[node].type;
    modules.push_back(
        {{snapshot.tree.path(node), type},
         is_stock && children_of(module).is_empty() && type != "Functional" && type != "Module"});
    nodes.try_emplace(&module, node);
  }
}

std::shared_ptr<Tracing> Tracing::of(const Context& context,
                                     std::shared_ptr<const TracedModel> model) {
  struct Latest {
    std::weak_ptr<Tracing> tracing;
    std::shared_ptr<const TracedModel> model;
  };
  auto& latest = context.shared<Latest>();
  std::shared_ptr<Tracing> tracing = latest.tracing.lock();
  if (!tracing || tracing->listeners_.empty())
    latest.tracing = tracing = std::make_shared<Tracing>();
  if (model) {
    tracing->trace_.modules = model->modules;
    latest.model = std::move(model);
  }
  if (!latest.model) latest.model = std::make_shared<TracedModel>(context.model());
  tracing->model_ = latest.model;
  return tracing;
}

void Tracing::add(Listener& listener) {
  if (listeners_.empty()) open();
  listeners_.push_back(&listener);
}

void Tracing::remove(Listener& listener) {
  if (std::erase(listeners_, &listener) == 0 || !listeners_.empty()) return;
  // A loop may move to another thread, or its run may be ended from one.
  if (this_thread_number() != thread_) {
    has_ended_ = true;
    return abandon(shared_from_this());
  }
  close();
  tensors_ = {};
  storages_ = {};
}

void Tracing::complete(const at::Tensor& loss) {
  note_passes_elsewhere();
  if (const int value = loss.defined() ? find(loss) : -1; value >= 0) trace_.roots.push_back(value);
}

int Tracing::add_value(const at::Tensor& tensor, Trace::Value value) {
  const auto index = static_cast<int>(trace_.values.size());
  value.needs_gradient = tensor.requires_grad();
  if (!tensor.is_nested()) value.shape.assign(tensor.sizes().begin(), tensor.sizes().end());
  if (value.needs_gradient && value.op >= 0 && is_plain(tensor)) {
    storages_.insert_or_assign(
        tensor.storage().data(),
        decltype(storages_)::mapped_type{tensor.storage().getWeakStorageImpl(), index});
  }
  trace_.values.push_back(std::move(value));
  tensors_.insert_or_assign(tensor.unsafeGetTensorImpl(),
                            Known<WeakTensor>{WeakTensor(tensor), index});
  return index;
}

void Tracing::add_state(const at::Tensor& tensor, int parameter) {
  if (tensor.defined())
    add_value(tensor, {.parameter = parameter, .from_parameters = parameter >= 0});
}

int Tracing::find(const at::Tensor& tensor) const {
  if (this_thread_number() != thread_) return -1;
  const auto found = tensors_.find(tensor.unsafeGetTensorImpl());
  return found == tensors_.end() ? -1 : found->second.value;
}

int Tracing::find_by_memory(const at::Tensor& tensor) const {
  const void* memory = is_plain(tensor) ? tensor.storage().data() : nullptr;
  const auto found = storages_.find(memory);
  if (memory == nullptr || found == storages_.end()) return -1;
  const c10::intrusive_ptr<c10::StorageImpl> owner = found->second.weak.lock();
  return owner && owner->data() == memory ? found->second.value : -1;
}

int Tracing::input_value(const at::Tensor& tensor) {
  if (const auto found = tensors_.find(tensor.unsafeGetTensorImpl()); found != tensors_.end()) {
    // The result of a custom Function gets its history after its last operator.
    trace_.values[found->second.value].needs_gradient |= tensor.requires_grad();
    return found->second.value;
  }
  const int original = find_by_memory(tensor);
  if (original < 0) return add_value(tensor, {.from_data = tensor.dim() > 0});
  const auto op = static_cast<int>(trace_.ops.size());
  trace_.ops.push_back({.name = tensor.requires_grad() ? "alias" : "data",
                        .module = trace_.ops[trace_.values[original].op].module,
                        .has_gradients_on = true,
                        .inputs = {original}});
  const int value = add_value(tensor, result_of(op));
  trace_.ops[op].outputs = {value};
  return value;
}

Trace::Value Tracing::result_of(int index) {
  Trace::Op& op = trace_.ops[index];
  Trace::Value result = {.op = index};
  bool has_weights = false;
  bool has_others = false;
  for (const int each : op.inputs) {
    const Trace::Value& input = trace_.values[each];
    result.layer = std::max(result.layer, input.layer);
    result.from_parameters |= input.from_parameters;
    result.from_data |= input.from_data;
    (input.is_weight() ? has_weights : has_others) = true;
  }
  // A program fills new memory by hand, and may draw its data at random.
  result.from_data |= op.inputs.empty() && !is_one_of(op.name, {"arange", "linspace", "eye", "ones",
                                                                "full", "scalar_tensor"});
  result.from_data |=
      has_weights && has_others && (Trace::is_product(op.name) || op.name.starts_with("embedding"));
  op.applies_weights = has_weights && result.from_data;
  if (op.applies_weights) result.layer = index;
  return result;
}

// Several traces may be open on a thread, and each must hear of a pass.
void Tracing::note_passes_elsewhere() {
  thread_local Passes so_far;
  const auto [accumulating, returning] = PassesElsewhere::take();
  so_far.accumulating += accumulating ? 1 : 0;
  so_far.returning += returning ? 1 : 0;
  const Passes before = std::exchange(passes_, so_far).value_or(so_far);
  trace_.has_backward |= so_far.accumulating > before.accumulating;
  trace_.has_returning_pass |= so_far.returning > before.returning;
  is_after_backward_ |= so_far != before;
}

void Tracing::on_operator(Operation& operation) {
  int index = -1;
  Trace::Value result;
  const auto attempt = [this](absl::FunctionRef<void()> action) {
    const Budget::Charge charge(budget_.get(), Budget::kRest);
    if (has_ended_ || error_.attempt(action)) return;
    has_ended_ = true;
    abandon_operator();
  };
  attempt([&] { index = begin_operator(operation, result); });
  try {
    operation.proceed();
  } catch (...) {
    if (index >= 0) abandon_operator();  // The program may go on.
    throw;
  }
  if (index >= 0) attempt([&] { end_operator(operation, index, result); });
}

// Rules count on an output, so an operator that has failed gets one that nothing uses.
void Tracing::abandon_operator() {
  if (trace_.ops.empty() || !trace_.ops.back().outputs.empty()) return;
  trace_.ops.back().outputs = {static_cast<int>(trace_.values.size())};
  trace_.values.push_back({.op = static_cast<int>(trace_.ops.size()) - 1});
}

int Tracing::begin_operator(const Operation& operation, Trace::Value& result) {
  note_passes_elsewhere();
  if (operation.pass >= 0) {
    is_after_backward_ = true;
    (pass_returns_gradients() ? trace_.has_returning_pass : trace_.has_backward) = true;
    return -1;
  }
  // What follows backward with gradients off is the optimizer's.
  const bool has_gradients_on = c10::GradMode::is_enabled();
  is_after_backward_ &= !has_gradients_on || running_module() == nullptr;
  if ((is_after_backward_ && !has_gradients_on) || operation.handle == nullptr ||
      trace_.ops.size() >= kMaxOps || lacks_a_required_tensor(operation))
    return -1;

  const Tensors inputs = tensors_in(operation.values());
  const auto node = model_->nodes.find(running_module());
  Trace::Op op = {.name = without_in_place(operation.name),
                  .module = node == model_->nodes.end() ? 0 : node->second,
                  .has_gradients_on = has_gradients_on,
                  .is_times_negative = factor_of(operation) < 0};
  op.is_times_zero = op.name == "mul" && factor_of(operation) == 0;
  for (const at::Tensor& input : inputs) op.inputs.push_back(input_value(input));
  // This is how `backward` makes its first gradient.
  if (op.name == "ones_like" && inputs[0].requires_grad() && inputs[0].numel() == 1)
    trace_.roots.push_back(op.inputs[0]);
  const auto index = static_cast<int>(trace_.ops.size());
  trace_.ops.push_back(std::move(op));
  result = result_of(index);
  for (Listener* each : listeners_) each->before(operation, index, inputs);
  return index;
}

void Tracing::end_operator(const Operation& operation, int index, const Trace::Value& result) {
  const Tensors outputs = tensors_in(operation.values());
  for (const at::Tensor& output : outputs) {
    const int known = find(output);
    const bool is_parameter = known >= 0 && trace_.values[known].parameter >= 0;
    const int value = add_value(output, result);
    trace_.ops[index].outputs.push_back(value);
    if (is_parameter) tensors_.at(output.unsafeGetTensorImpl()).value = known;
    // A change of a view is one of its base.
    if (known < 0 || operation.name == trace_.ops[index].name || !output.is_view()) continue;
    const at::Tensor base(output._base());
    if (const int old = find(base); old >= 0 && trace_.values[old].parameter < 0) {
      trace_.ops[index].inputs.push_back(old);
      const int changed = add_value(base, result_of(index));
      trace_.ops[index].outputs.push_back(changed);
    }
  }
  for (Listener* each : listeners_) each->after(index, outputs);
}

}  // namespace torchtap::internal
