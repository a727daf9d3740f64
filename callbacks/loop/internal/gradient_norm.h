// The L2 norm of all the gradients that a batch's steps use, before any clipping.

#ifndef TORCHTAP_CALLBACKS_LOOP_INTERNAL_GRADIENT_NORM_H_
#define TORCHTAP_CALLBACKS_LOOP_INTERNAL_GRADIENT_NORM_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/callbacks/recording/budget.h"
#include "torchtap/callbacks/recording/failures.h"
#include "torchtap/callbacks/recording/metric_log.h"

namespace torchtap::internal {

// By the time of the step, the loop may have clipped the gradients. So they are measured at the end
// of each backward pass, on the stream that has called it. With ranks that would give this rank's
// part, and not the average that the step uses. There they are measured at the step.
class GradientNorm {
 public:
  static constexpr const char* kName = "the gradient norm";

  // `failures` may be null.
  GradientNorm(const std::vector<at::Tensor>& parameters, bool has_ranks,
               std::shared_ptr<Failures> failures, std::shared_ptr<Budget> budget);

  // Measures from `begin` until `end`, which logs the norm divided by `divisor`. In a batch that
  // steps, the norm covers the parameters of its steps. In any other, all that got a gradient.
  void begin(bool sees_steps);
  void end(MetricLog& log, double divisor);
  bool is_measuring() const;

  // These parameters take their step, so what later passes of the batch give them does not count.
  // `has_gradients` is false if the loop may have cleared them since. Unless the name is empty,
  // their norm is also logged by itself under that name.
  void settle(const std::vector<at::Tensor>& parameters, double divisor, bool has_gradients,
              const std::string& name);
  // Whether a norm on the CPU was not finite since the last call. Nothing if none was being taken.
  std::optional<bool> take_non_finite();
  // For a batch that does not take the norm: reads a little of the gradients. A NaN spreads to
  // nearly all of those that backward computes after it, so this seldom misses one. If what it has
  // read is not finite, that is logged as the norm. On a device the result comes only that way.
  std::optional<bool> spot_check(MetricLog& log);
  // After any zero_grad.
  void note_cleared();

 private:
  struct State;
  void observe();
  void log_norm(MetricLog& log, std::string_view name, const std::vector<size_t>& parts,
                double divisor) const;

  const bool has_ranks_;
  bool has_settled_ = false;
  std::vector<std::pair<std::string, std::vector<size_t>>> named_parts_;
  std::shared_ptr<State> state_;
  std::vector<std::shared_ptr<void>> observers_;
  absl::flat_hash_map<const c10::TensorImpl*, size_t> indices_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_LOOP_INTERNAL_GRADIENT_NORM_H_
