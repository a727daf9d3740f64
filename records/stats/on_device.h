// Statistics on any device. Nothing here waits for one: a Collector brings the results back.

#ifndef TORCHTAP_RECORDS_STATS_ON_DEVICE_H_
#define TORCHTAP_RECORDS_STATS_ON_DEVICE_H_

#include <memory>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torchtap/records/stats/collector.h"
#include "torchtap/records/stats/tally.h"

namespace torchtap::internal {

// One result for each tensor. Takes the same tensors as `summarize`.
std::vector<OnDevice<Measured>> measure_on_device(std::span<const at::Tensor> tensors,
                                                  MeasureOptions options);

// The way that every device has. It goes through a strided tensor in pieces, to bound its memory.
OnDevice<Tally> tally_with_aten(const at::Tensor& values, MeasureOptions options);

// A faster way for one type of device. Thread-safe.
class FusedKernel {
 public:
  virtual ~FusedKernel() = default;
  // Both get values that fill one run of memory, are not empty, and are float, double, half or
  // bfloat16. Those of one call to `tally` have one dimension, and lie on one device.
  virtual bool takes(const at::Tensor& values) = 0;
  virtual std::vector<OnDevice<Tally>> tally(std::span<const at::Tensor> values,
                                             MeasureOptions options) = 0;
};

// Null goes back to ATen. Precondition: nothing is being measured.
void use_fused_kernel(c10::DeviceType type, std::shared_ptr<FusedKernel> kernel);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_ON_DEVICE_H_
