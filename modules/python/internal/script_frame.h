// One call of a TorchScript method, as hooks see it.

#ifndef TORCHTAP_MODULES_PYTHON_INTERNAL_SCRIPT_FRAME_H_
#define TORCHTAP_MODULES_PYTHON_INTERNAL_SCRIPT_FRAME_H_

#include <cstdint>
#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include <ATen/core/ivalue.h>

#include "absl/functional/function_ref.h"
#include "torchtap/hooks/intercept/frame.h"

namespace torchtap::internal {

// A value with the tensors that its tuples, lists and dictionaries hold, in their order.
struct NestedValue {
  c10::IValue whole;
  std::vector<at::Tensor> tensors;
};

}  // namespace torchtap::internal

template <>
struct torchtap::TensorFields<torchtap::internal::NestedValue> {
  static auto tie(internal::NestedValue& value) { return std::tie(value.tensors); }
};

namespace torchtap::internal {

class ScriptFrame final : public Frame {
 public:
  using Run = absl::FunctionRef<c10::IValue(std::vector<c10::IValue> arguments)>;

  ScriptFrame(Module& module, c10::ArrayRef<c10::IValue> arguments, bool returns_tensor, Run run);

  size_t num_args() const override { return args_.size(); }
  Value arg(size_t index, Access access) override;
  void invoke() override;
  Value result() override;
  bool set_result(Value value) override;

  c10::IValue take_result() const;

  using Slot = std::variant<at::Tensor, int64_t, double, bool, NestedValue>;

 private:
  std::vector<Slot> args_;
  std::optional<Slot> result_;
  bool returns_tensor_;
  Run run_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_MODULES_PYTHON_INTERNAL_SCRIPT_FRAME_H_
