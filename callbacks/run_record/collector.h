// Gathers what hooks take from one batch.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_COLLECTOR_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_COLLECTOR_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/records/step_record.h"

namespace torchtap::internal {

// Thread-safe, since autograd runs hooks on threads of its own. Nothing but `close` waits for a
// device. A graph that outlives the batch may keep its collector, which then ignores everything.
class Collector {
 public:
  using Clock = std::chrono::steady_clock;

  struct Settings {
    int64_t step = 0;
    Phase phase = Phase::kTrain;
    double loss_scale = 1;
    bool histograms = false;
    bool timed = false;
    // Treat CPU tensors as an accelerator's, which is how that path is tested without one.
    bool always_on_device = false;
  };

  // Counts its lifetime as the cost of recording.
  class Timing {
   public:
    explicit Timing(Collector& collector)
        : collector_(collector),
          start_(collector.settings.timed ? Clock::now() : Clock::time_point()) {}
    Timing(const Timing&) = delete;
    Timing& operator=(const Timing&) = delete;
    ~Timing() {
      if (collector_.settings.timed) collector_.cost_ += (Clock::now() - start_).count();
    }

   private:
    Collector& collector_;
    Clock::time_point start_;
  };

  explicit Collector(const Settings& settings) : settings(settings) {}

  // 0 for the module's first call in this direction, and so on.
  int32_t next_call(size_t node, Direction direction);

  // Gradients are divided by the loss scale. An undefined tensor is left out.
  void add_summary(Source source, const at::Tensor& tensor);
  void add_scalar(Source source, double value);
  void add_scalar(Source source, const at::Tensor& value);

  // Fetches what is still on devices, in one copy for each.
  StepRecord close();
  double seconds_spent() const {
    return std::chrono::duration<double>(Clock::duration(cost_)).count();
  }

  const Settings settings;

 private:
  struct Pending {
    enum Kind : uint8_t { kStats, kHistogram, kScalar } kind;
    size_t index;
    at::Tensor result;
  };
  bool on_device(const at::Tensor& tensor) const {
    return settings.always_on_device || !tensor.is_cpu();
  }
  void fetch(const std::vector<Pending>& pending);

  std::mutex mutex_;
  std::atomic<bool> closed_ = false;
  std::atomic<Clock::rep> cost_ = 0;
  absl::flat_hash_map<std::pair<size_t, Direction>, int32_t> calls_;
  StepRecord record_;
  std::vector<Pending> pending_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_COLLECTOR_H_
