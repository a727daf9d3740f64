// Takes a tensor's statistics, or its histogram, in one pass.
//
//   const tt::TensorStats stats = tt::summarize(tensor);
//   const tt::Histogram histogram = tt::make_histogram(tensor);

#ifndef TORCHTAP_RECORDS_STATS_SUMMARIZE_H_
#define TORCHTAP_RECORDS_STATS_SUMMARIZE_H_

#include <cstdint>

#include "torchtap/records/histogram.h"
#include "torchtap/records/stats/tally.h"
#include "torchtap/records/tensor_stats.h"

namespace at {
class Tensor;
}  // namespace at

namespace torchtap {

// Takes any real dtype and any strides, and sparse and quantized tensors. The result does not
// depend on the number of threads. For a tensor on an accelerator, it waits for the device.
TensorStats summarize(const at::Tensor& tensor);

// Takes the same tensors as `summarize`.
Histogram make_histogram(const at::Tensor& tensor);

namespace internal {

// Both in one pass. These two measure a complex tensor by its magnitudes.
Measured measure(const at::Tensor& tensor, MeasureOptions options);

// The same as `summarize(tensor).l2` squared, but cheaper, and not finite if any value is not.
// Precondition: the tensor is on the CPU.
double sum_of_squares(const at::Tensor& tensor);
// The same for so many elements at the start of its memory.
double sum_of_first_squares(const at::Tensor& tensor, int64_t count);

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_STATS_SUMMARIZE_H_
