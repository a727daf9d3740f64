// What a CallbackList says about the record of its runs.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_SETUP_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_SETUP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "torchtap/records/metric.h"
#include "torchtap/records/reducer.h"
#include "torchtap/records/sink.h"

namespace torchtap::internal {

struct RecordSetup {
  std::vector<std::shared_ptr<Sink>> sinks;
  std::shared_ptr<Reducer> ranks;
  RunSettings settings;
  std::optional<int64_t> gradient_norm_every;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_SETUP_H_
