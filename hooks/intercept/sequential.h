#ifndef TORCHTAP_HOOKS_INTERCEPT_SEQUENTIAL_H_
#define TORCHTAP_HOOKS_INTERCEPT_SEQUENTIAL_H_

#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

// Keeps the hooks of a torch::nn::Sequential firing after the slot at `index` was assigned to. Does
// nothing for any other module.
void relink_sequential(Module& sequential, size_t index);

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_INTERCEPT_SEQUENTIAL_H_
