// For the rules that look at tensors.

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_RULES_TENSORS_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_RULES_TENSORS_H_

#include <algorithm>

#include <ATen/core/Tensor.h>

#include "torchtap/callbacks/diagnosis/plain_tensor.h"
#include "torchtap/callbacks/diagnosis/rule.h"

namespace torchtap::internal {

// The inputs that meet weights for the first time here. `also_added` takes those too that are added
// or joined to what a layer has given.
inline c10::SmallVector<const at::Tensor*, 2> data_of(const Trace& trace, const OperatorCall& call,
                                                      bool also_added = false) {
  c10::SmallVector<const at::Tensor*, 2> data;
  const Trace::Op& op = trace.ops[call.op];
  const auto is_computed = [&](int value) { return trace.values[value].from_parameters; };
  const bool meets = op.applies_weights || (also_added && is_one_of(op.name, {"add", "cat"}) &&
                                            std::ranges::any_of(op.inputs, is_computed));
  for (size_t i = 0; meets && i < call.inputs.size(); ++i) {
    const Trace::Value& value = trace.values[op.inputs[i]];
    if (value.from_data && !value.from_parameters && is_plain(*call.inputs[i]) &&
        call.inputs[i]->numel() > 0)
      data.push_back(call.inputs[i]);
  }
  return data;
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_RULES_TENSORS_H_
