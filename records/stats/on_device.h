// Statistics through ATen operators, for any device. Nothing here waits for the device: results
// are small float64 tensors that stay on it, to be copied back together.

#ifndef TORCHTAP_RECORDS_STATS_ON_DEVICE_H_
#define TORCHTAP_RECORDS_STATS_ON_DEVICE_H_

#include <ATen/core/Tensor.h>

#include "torchtap/records/stats/summarize.h"

namespace torchtap::internal {

// Each reader takes the elements of its partner's result, once they are on the CPU.
at::Tensor summarize_on_device(const at::Tensor& tensor);
TensorStats read_stats(const double* result);

at::Tensor histogram_on_device(const at::Tensor& tensor);
Histogram read_histogram(const double* result);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_ON_DEVICE_H_
