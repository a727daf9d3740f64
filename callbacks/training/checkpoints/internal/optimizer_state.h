// An optimizer's options and what it keeps for each parameter, as a State.

#ifndef TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_INTERNAL_OPTIMIZER_STATE_H_
#define TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_INTERNAL_OPTIMIZER_STATE_H_

#include <string>
#include <vector>

#include "torchtap/base/libtorch/named.h"
#include "torchtap/callbacks/loop/state.h"

namespace torchtap::internal {

// What must be the same for a saved state to fit: the class, and each group's parameters.
State layout_of(const torch::optim::Optimizer& optimizer);

// A stock optimizer's tensors are copied one by one. Any other is asked to `save` itself, and this
// throws if it then leaves its state out.
State state_of(torch::optim::Optimizer& optimizer);
// Precondition: the layout is the saved one.
void set_state(torch::optim::Optimizer& optimizer, const State& state);

// Each group's rate and other options, under the keys "options/GROUP/NAME".
State options_of(torch::optim::Optimizer& optimizer);
// After `set_state`: gives the optimizer each option that is not the same in `now` as in `before`,
// and returns a phrase for each. A rate changes by the same factor, since a schedule may have moved
// it.
std::vector<std::string> apply_changes(torch::optim::Optimizer& optimizer, const State& before,
                                       const State& now);

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_INTERNAL_OPTIMIZER_STATE_H_
