// For the rules that look at tensors.

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_RULES_TENSORS_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_RULES_TENSORS_H_

#include <ATen/core/Tensor.h>

#include "torchtap/callbacks/diagnosis/plain_tensor.h"
#include "torchtap/callbacks/diagnosis/rule.h"

namespace torchtap::internal {

// The inputs that meet weights for the first time here.
inline c10::SmallVector<const at::Tensor*, 2> data_of(const Trace& trace,
                                                      const OperatorCall& call) {
  c10::SmallVector<const at::Tensor*, 2> data;
  const Trace::Op& op = trace.ops[call.op];
  for (size_t i = 0; op.applies_weights && i < call.inputs.size(); ++i) {
    const Trace::Value& value = trace.values[op.inputs[i]];
    if (value.from_data && !value.from_parameters && is_plain(*call.inputs[i]) &&
        call.inputs[i]->numel() > 0)
      data.push_back(call.inputs[i]);
  }
  return data;
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_RULES_TENSORS_H_
