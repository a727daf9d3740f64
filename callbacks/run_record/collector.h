// Brings results back from devices, in one copy for each device.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_COLLECTOR_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_COLLECTOR_H_

#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/functional/any_invocable.h"

namespace torchtap::internal {

// A copy of a one-element tensor, which stays on its device and which a Collector can read.
at::Tensor copy_of_scalar(const at::Tensor& value);

class Collector {
 public:
  using Reader = absl::AnyInvocable<void(const double* elements)>;

  // Precondition: the result has one dimension, and is float or double.
  void add(at::Tensor result, Reader reader) {
    reads_.emplace_back(std::move(result), std::move(reader));
  }
  bool empty() const { return reads_.empty(); }

  // Waits for the devices, and calls each reader.
  void fetch();

 private:
  std::vector<std::pair<at::Tensor, Reader>> reads_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_COLLECTOR_H_
