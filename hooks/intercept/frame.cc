#include "torchtap/hooks/intercept/frame.h"

#include "torchtap/hooks/intercept/call_state.h"

namespace torchtap::internal {
namespace {

void collect(Value value, TensorRefs& out) {
  if (value.object != nullptr) value.type->collect(value.object, out);
}

}  // namespace

TensorRefs Frame::inputs() {
  TensorRefs tensors;
  for (size_t i = 0; i < num_args(); ++i) collect(arg(i, Access::kRead), tensors);
  return tensors;
}

TensorRefs Frame::outputs() {
  TensorRefs tensors;
  collect(result(), tensors);
  return tensors;
}

CallState& Frame::lasting_state() {
  if (!state) state = std::make_shared<CallState>(op);
  return *state;
}

at::Tensor* Frame::writable_input(size_t index) {
  for (size_t i = 0; i < num_args(); ++i) {
    TensorRefs tensors;
    collect(arg(i, Access::kRead), tensors);
    if (index < tensors.size()) {
      tensors.clear();
      collect(arg(i, Access::kWrite), tensors);
      return tensors.empty() ? nullptr : tensors[index];
    }
    index -= tensors.size();
  }
  return nullptr;
}

}  // namespace torchtap::internal
