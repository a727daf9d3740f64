// What a run's model and optimizer say about it. Their headers are slow to compile.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_RUN_FACTS_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_RUN_FACTS_H_

#include <cstddef>
#include <vector>

#include "torchtap/callbacks/context.h"
#include "torchtap/records/metric.h"

namespace torchtap::internal {

// The model's size, the optimizer's options and the versions.
RunSettings settings_of(const Context& context);

// One for each parameter group. Empty without an optimizer, or if its options have no rate.
void read_learning_rates(const Context& context, std::vector<double>& rates);

// The optimizer's parameters, or else the model's. The count is cheap, and is 0 for the latter.
std::vector<at::Tensor> trained_parameters(const Context& context);
size_t count_optimized(const Context& context);

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_RUN_FACTS_H_
