// What a run's model and optimizer say about it. Their headers are slow to compile.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_RUN_FACTS_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_RUN_FACTS_H_

#include "torchtap/callbacks/context.h"
#include "torchtap/records/metric.h"

namespace torchtap::internal {

// The model's size, the optimizer's options and the versions.
RunSettings settings_of(const Context& context);

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_RUN_FACTS_H_
