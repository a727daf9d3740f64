// The global L2 norm of the gradients, in a loop that shows nothing but its batches.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_GRADIENT_NORM_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_GRADIENT_NORM_H_

#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/callbacks/run_record/metric_log.h"

namespace torchtap::internal {

// By the end of a batch the loop may have clipped or cleared the gradients. So each parameter is
// measured when a backward pass has added to its gradient, which is then still in the cache.
class GradientNorm {
 public:
  explicit GradientNorm(const std::vector<at::Tensor>& parameters);

  // Measures from `begin` until `end`, which logs the norm unless no gradient came.
  void begin();
  void end(MetricLog& log, double divisor);
  bool is_measuring() const;
  // These parameters are about to step, so what later passes of the batch give them does not count.
  void settle(const std::vector<at::Tensor>& parameters);

 private:
  struct State;
  std::shared_ptr<State> state_;
  std::vector<std::shared_ptr<void>> observers_;
  absl::flat_hash_map<const c10::TensorImpl*, size_t> indices_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_GRADIENT_NORM_H_
