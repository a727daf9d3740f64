// Arranges, during a forward call, for its backward hooks to run.

#ifndef TORCHTAP_HOOKS_GRADIENTS_BACKWARD_H_
#define TORCHTAP_HOOKS_GRADIENTS_BACKWARD_H_

#include <memory>

#include <c10/util/SmallVector.h>

#include "torchtap/hooks/intercept/frame.h"
#include "torchtap/hooks/intercept/hook.h"

namespace torchtap::internal {

using BackwardHooks = c10::SmallVector<const std::shared_ptr<Hook>*, 4>;

// Before `forward`. Sets `frame.backward` unless there are no hooks or gradients are off.
void tap_inputs(Frame& frame, const BackwardHooks& hooks);

// After the forward hooks. Precondition: `frame.backward` is set.
void tap_outputs(Frame& frame);

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_GRADIENTS_BACKWARD_H_
