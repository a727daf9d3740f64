#ifndef TORCHTAP_CALLBACKS_RECORDING_MEASUREMENT_H_
#define TORCHTAP_CALLBACKS_RECORDING_MEASUREMENT_H_

#include <optional>

#include "torchtap/records/stats/collector.h"
#include "torchtap/records/stats/tally.h"

namespace torchtap::internal {

// The summary of one tensor. It is here, or still on a device, or has not been taken.
struct Measurement {
  bool covers(Depth wanted) const { return (here || on_device) && depth >= wanted; }

  Depth depth = Depth::kCounts;
  std::optional<Measured> here = std::nullopt;
  std::optional<OnDevice<Measured>> on_device = std::nullopt;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_MEASUREMENT_H_
