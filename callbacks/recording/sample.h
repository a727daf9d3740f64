// The measurements that one callback takes in one batch. Recorders know it as `Recorder::Sample`.

#ifndef TORCHTAP_CALLBACKS_RECORDING_SAMPLE_H_
#define TORCHTAP_CALLBACKS_RECORDING_SAMPLE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/callbacks/recording/budget.h"
#include "torchtap/callbacks/recording/failures.h"
#include "torchtap/callbacks/recording/internal/kept_values.h"
#include "torchtap/callbacks/recording/measurement.h"
#include "torchtap/hooks/call_numbers.h"
#include "torchtap/records/stats/collector.h"
#include "torchtap/records/stats/tally.h"
#include "torchtap/records/step_record.h"

namespace torchtap {
class BackwardCall;
class Call;
}  // namespace torchtap

namespace torchtap::internal {

class SharedMeasurements;

// Thread-safe, since autograd runs hooks on threads of its own. Nothing here waits for a device. A
// graph that outlives the batch may keep its sample, which then ignores everything.
class Sample : public std::enable_shared_from_this<Sample> {
 public:
  struct Settings {
    int64_t step = 0;
    Phase phase = Phase::kTrain;
    double loss_scale = 1;
    bool histograms = false;
    Budget::Account account = Budget::kTraining;              // Which its cost is charged to.
    int32_t last_call = std::numeric_limits<int32_t>::max();  // Later ones are merged into it.
    bool only_counts = false;  // Summaries need only say how many values are not finite.
    std::shared_ptr<Failures> failures = nullptr;
    std::shared_ptr<Budget> budget = nullptr;
  };

  // Counts its lifetime against the overhead budget. `add_summary` counts itself.
  class Timing : Budget::Charge {
   public:
    explicit Timing(const Sample& sample, Budget::Work work = Budget::Work::kMayLaunchKernels)
        : Charge(sample.settings.budget.get(), sample.settings.account, work) {}
  };

  explicit Sample(const Settings& settings, std::shared_ptr<SharedMeasurements> shared = nullptr)
      : settings(settings), shared_(std::move(shared)) {}

  // In a forward hook: numbers the module's call, from 0, and has the call remember that. A repeat
  // has the number of its first run, and only its gradients are new.
  CallNumber number(size_t node, Call& call);
  // In a backward hook: the number of its forward call, or the next unused one if that was not in
  // this sample.
  int32_t number(size_t node, BackwardCall& call);
  // A plain count for each module and direction, from 0.
  int32_t next_call(size_t node, Direction direction);

  // Gradients are divided by the loss scale. An undefined tensor is left out, and one without
  // values is skipped.
  void add_summary(Source source, const at::Tensor& tensor);
  // The same for tensors of one direction. A fused kernel takes them all in one launch. If they are
  // gradients whose loss scale has already been undone, `is_scaled` is false.
  void add_summaries(std::vector<std::pair<Source, at::Tensor>> tensors, bool is_scaled = true);
  // `add_summary` in two parts, for a gradient that may have changed by the time that it is known
  // to be wanted. The first also works once the sample is closed, and the second on another sample.
  struct Summarized {
    Measurement measurement;
    double divisor = 1;
  };
  Summarized summarize(const Source& source, const at::Tensor& tensor);
  void add_summary(Source source, Summarized summarized);
  // The source's name is the field. A tensor has one element.
  void add_scalar(Source source, double value);
  void add_scalar(Source source, const at::Tensor& value);
  void add_scalar(Source source, OnDevice<double> value);

  // Takes a summary that is not recorded, but handed to `then` when the sample's results are back.
  // With ranks it covers the tensors that all of them have measured under this key.
  void measure(std::string_view key, const at::Tensor& tensor,
               std::function<void(const TensorStats&)> then);

  // Shows the tensor's gradient in each backward pass, until the sample is closed. The program
  // cannot tell: see "hooks/gradients/observe.h".
  void on_gradient(const at::Tensor& tensor,
                   std::function<void(Sample&, const at::Tensor&)> observer);

  // Lists the module among those that its recorder has skipped.
  void skip(size_t node, const char* reason);
  std::map<size_t, const char*> skipped();

  bool empty();

  // While a graph is being captured, nothing may be measured.
  bool is_capturing() const { return settings.budget && settings.budget->stream.is_capturing(); }

  // For hooks. See Note [Observers do not throw].
  template <typename Action>
  bool attempt(size_t node, Action action) const {
    return !is_capturing() &&
           internal::attempt(settings.failures.get(), "statistics", action, node);
  }

  // For the result queue. `close` ends the sample, and `take` must follow the collector's fetch.
  // `answer` takes the results of `measure` out of the merged record, and hands them on.
  void close(Collector& collector);
  StepRecord take();
  void answer(StepRecord& record);

  const Settings settings;

 private:
  struct PendingSummary {
    size_t index;
    double divisor;
    OnDevice<Measured> result;
  };

  double divisor_for(const Source& source, bool is_scaled) const;
  MeasureOptions options_for(double divisor) const;
  void add_on_host(Source source, const at::Tensor& tensor, double divisor);
  void share_and_keep(Source source, const at::Tensor& tensor, Measurement m, double divisor);
  void keep(Source source, Measurement m, double divisor);
  void fill(Summary& summary, Measured measured, double divisor) const;
  Origin origin_of(const Source& source);

  const std::shared_ptr<SharedMeasurements> shared_;
  std::mutex mutex_;
  std::atomic<bool> closed_ = false;
  absl::flat_hash_map<std::pair<size_t, Direction>, int32_t> calls_;
  absl::flat_hash_map<std::pair<size_t, std::string>, CallNumbers>
      numbers_;  // With an operator's path.
  std::map<size_t, const char*> skipped_;
  std::vector<std::shared_ptr<void>> observers_;
  KeptValues<Summary> summaries_{settings.last_call};
  KeptValues<Scalar> scalars_{settings.last_call};
  bool saw_backward_ = false;
  // Each with its index in the above.
  std::vector<PendingSummary> pending_summaries_;
  std::vector<std::pair<size_t, OnDevice<double>>> pending_scalars_;
  absl::flat_hash_map<std::string, int32_t> uses_of_key_;
  std::vector<std::pair<Source, std::function<void(const TensorStats&)>>> questions_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_SAMPLE_H_
