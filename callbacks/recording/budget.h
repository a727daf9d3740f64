// Counts what recording costs a run, and says how often its optional work fits.
//
// Note [One budget]
// Costs fall into three accounts. The *rest* is what must be done: the loop's events, the metrics,
// HealthCheck's exams, and the threads of the writers and the page. The *gradient norm* may take a
// fixed part of the budget. *Samples* get what those two leave over.
//
// The rest is largest at the start of a run. What it takes beyond the budget is a debt, which later
// samples repay by coming less often. Samples always keep a part of the budget, so a run whose
// steps are too short to pay for their own metrics still shows its layers.
//
// The budget is a share of the time inside batches. A device goes on working between them, so
// there it is a share of all the time. Work on a device costs the host's time or the device's,
// whichever is longer.

#ifndef TORCHTAP_CALLBACKS_RECORDING_BUDGET_H_
#define TORCHTAP_CALLBACKS_RECORDING_BUDGET_H_

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "torchtap/callbacks/recording/moment.h"
#include "torchtap/callbacks/recording/training_stream.h"

namespace torchtap::internal {

// `Charge` is for any thread, and the rest for one at a time.
class Budget {
 public:
  using Clock = std::chrono::steady_clock;
  // The program's own work is charged to kTraining, which is no cost.
  enum Account : uint8_t { kSamples, kGradientNorm, kRest, kTraining };
  enum class Work : uint8_t { kOnHost, kMayLaunchKernels };

  // Charges its lifetime to the account, except for that of the charges inside it.
  class Charge {
   public:
    Charge(Budget* budget, Account account, Work work = Work::kOnHost) {
      if (budget != nullptr && budget->is_counting()) begin(*budget, account, work);
    }
    ~Charge() {
      if (budget_ != nullptr) end();
    }
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;

   private:
    void begin(Budget& budget, Account account, Work work);
    void end();

    Budget* budget_ = nullptr;
    Account account_ = kTraining;
    Charge* outer_ = nullptr;
    bool times_device_ = false;  // This one does, or one around it.
    Clock::time_point since_;
    std::optional<Moment> on_device_;
  };

  // Until this is called, a charge reads no clock.
  void start_counting() { is_counting_ = true; }
  bool is_counting() const { return is_counting_.load(std::memory_order_relaxed); }

  void begin_batch(Clock::time_point now, bool trains);
  void end_batch();
  // The total so far of the sinks' threads.
  void note_thread_seconds(double seconds);

  // Asked once for each training batch: whether it may take the gradient norm.
  bool affords_gradient_norm(double share);
  // When a sample has been paid for. The result gives, for a budget, the distance in batches at
  // which such samples would just keep to it.
  struct Price {
    double interval(double share) const;
    double sample, rest;  // The first in batches, and the second as a share of the time.
  };
  Price price_sample(double share);
  // All costs so far, as a share of the rest of the time since the first batch.
  double overhead();

  TrainingStream stream;

 private:
  struct Span {
    Account account;
    Moment start, end;
  };
  void add(Account account, Clock::duration time);
  bool with_device_clock(absl::FunctionRef<void()> action);
  void collect_device_times();
  double spent(Account account) const;
  double spent_in_loop() const { return spent(kSamples) + spent(kGradientNorm) + spent(kRest); }
  double time_for_budget() const;

  std::atomic<bool> is_counting_ = false, has_device_clock_ = true;
  std::array<std::atomic<Clock::rep>, kTraining> spent_ = {};
  std::mutex mutex_;
  std::deque<Span> spans_;  // That the device may not have reached yet.

  std::optional<Clock::time_point> first_batch_, open_batch_;
  double in_batches_ = 0, thread_seconds_ = 0, latest_of_threads_ = 0;
  int64_t batches_ = 0;

  // As they were at the latest price.
  struct {
    double samples = 0, others = 0, work = 0, debt = 0;
    int64_t batches = 0;
    Price price = {0, 0};
  } priced_;
  // When the gradient norm was last allowed: its cost in all, the time before, and without
  // outliers.
  struct {
    double total = 0, latest = 0, counted = 0;
  } norm_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_BUDGET_H_
