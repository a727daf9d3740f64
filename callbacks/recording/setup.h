// What the record of a run is told by its CallbackList, and by its loop.

#ifndef TORCHTAP_CALLBACKS_RECORDING_SETUP_H_
#define TORCHTAP_CALLBACKS_RECORDING_SETUP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "torchtap/records/metric.h"
#include "torchtap/records/reducer.h"
#include "torchtap/records/sink.h"

namespace torchtap::internal {

class Failures;

struct RecordSetup {
  std::vector<std::shared_ptr<Sink>> sinks;
  std::shared_ptr<Reducer> ranks;
  RunSettings settings;
  std::optional<int64_t> gradient_norm_every;
  // Both are set by tt::watch. With a budget, the gradient norm is by default taken as it fits.
  std::shared_ptr<Failures> failures;
  std::optional<double> overhead_budget;
};

// How far the loop has come. The loop writes it, and the record reads it.
struct Progress {
  // The step to which something that happens between batches belongs.
  int64_t latest_step() const { return step > 0 ? step - 1 : 0; }

  double scale_in_backward() const { return loss_scale * dynamic_scale.value_or(1); }

  int64_t step = 0;
  Phase phase = Phase::kTrain;
  double loss_scale = 1;  // By which the loop multiplies its loss.
  // By which MixedPrecision multiplies the gradients of a pass. It undoes that when the pass ends.
  std::optional<double> dynamic_scale;
  bool in_batch = false;
  bool lacks_gradient_norm = false;  // It is wanted, but this batch cannot afford it.
  bool failed = false;               // An exception is under way.

  // These three are for a run that infers its scopes. See Note [Inferred scopes].
  bool infers_scopes = false;
  bool is_late = false;       // The batch has begun after its forward pass.
  bool is_withdrawn = false;  // The scope that is ending was a wrong guess, and leaves no record.
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_SETUP_H_
