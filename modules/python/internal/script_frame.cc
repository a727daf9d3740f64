#include "torchtap/modules/python/internal/script_frame.h"

#include <utility>

#include <ATen/core/jit_type.h>

#include "absl/functional/overload.h"

namespace torchtap::internal {
namespace {

using Slot = ScriptFrame::Slot;

// A container in which nothing changes stays the same object, since the callee may add to it.
c10::IValue map_tensors(const c10::IValue& value,
                        absl::FunctionRef<at::Tensor(const at::Tensor&)> map) {
  if (value.isTensor()) return map(value.toTensor());
  std::vector<c10::IValue> parts;
  if (value.isTuple()) parts = value.toTupleRef().elements().vec();
  if (value.isList()) parts = value.toListRef().vec();
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) parts.push_back(entry.value());
  }
  bool has_changed = false;
  for (c10::IValue& part : parts) {
    if (!part.isTensor() && !part.isTuple() && !part.isList() && !part.isGenericDict()) continue;
    c10::IValue now = map_tensors(part, map);
    has_changed |= !now.is(part);
    part = std::move(now);
  }
  if (!has_changed) return value;
  if (value.isTuple())
    return c10::ivalue::Tuple::createNamed(std::move(parts), value.toTupleRef().type());
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (c10::IValue& part : parts) list.push_back(std::move(part));
    return list;
  }
  const c10::impl::GenericDict dict = value.toGenericDict().copy();
  for (size_t i = 0; const auto& entry : dict) entry.setValue(std::move(parts[i++]));
  return dict;
}

Slot unbox(const c10::IValue& value) {
  if (value.isTensor()) return Slot(std::in_place_type<at::Tensor>, value.toTensor());
  if (value.isInt()) return Slot(std::in_place_type<int64_t>, value.toInt());
  if (value.isDouble()) return Slot(std::in_place_type<double>, value.toDouble());
  if (value.isBool()) return Slot(std::in_place_type<bool>, value.toBool());
  NestedValue nested = {value, {}};
  map_tensors(value, [&](const at::Tensor& tensor) { return nested.tensors.emplace_back(tensor); });
  return nested;
}

c10::IValue box(const Slot& slot) {
  const auto of_nested = [](const NestedValue& nested) {
    size_t next = 0;
    return map_tensors(nested.whole, [&](const at::Tensor& old) {
      return next < nested.tensors.size() ? nested.tensors[next++] : old;
    });
  };
  return std::visit(absl::Overload{of_nested, [](const auto& plain) { return c10::IValue(plain); }},
                    slot);
}

}  // namespace

ScriptFrame::ScriptFrame(Module& module, c10::ArrayRef<c10::IValue> arguments, bool returns_tensor,
                         Run run)
    : Frame(module), returns_tensor_(returns_tensor), run_(run) {
  for (const c10::IValue& value : arguments) args_.push_back(unbox(value));
}

Value ScriptFrame::arg(size_t index, Access /*access*/) { return value_in(args_[index]); }

void ScriptFrame::invoke() {
  std::vector<c10::IValue> arguments;
  arguments.reserve(args_.size() + 1);
  for (const Slot& slot : args_) arguments.push_back(box(slot));
  result_ = unbox(run_(std::move(arguments)));
}

Value ScriptFrame::result() {
  return result_ ? value_in(*result_) : Value{&kValueType<at::Tensor>};
}

bool ScriptFrame::set_result(Value value) {
  if (!result_ && returns_tensor_) result_.emplace(std::in_place_type<at::Tensor>);
  return result_ && (value.object == nullptr || move_into(*result_, value));
}

c10::IValue ScriptFrame::take_result() const { return result_ ? box(*result_) : c10::IValue(); }

}  // namespace torchtap::internal
