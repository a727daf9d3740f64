// The one way from the training loop to the record. Samples and metrics wait here, first in and
// first out, while they are copied from a device and merged across ranks.
//
// Note [The result queue]
// What a batch has asked for leaves together, as one entry: it takes one copy from each device, and
// one collective. On the CPU an entry is delivered at once. From a device it is delivered at the
// end of the first batch that finds its copy complete, or when someone reads or cannot wait.
//
// Ranks must make their collectives at the same point, so they cannot go by whose copy is complete.
// They merge an entry at once, until they learn that one of them is on a device. From then on they
// merge it at the end of the next training batch, or before the next entry if that comes sooner.
//
// Sending the metrics after every batch would cost a copy or a collective each time. So metrics on
// a device, and all metrics of a run with ranks, wait for the next entry that has samples. They
// leave alone after kMaxHeldSteps. Without ranks they also leave after kMaxHeldTime.

#ifndef TORCHTAP_CALLBACKS_RECORDING_INTERNAL_RESULT_QUEUE_H_
#define TORCHTAP_CALLBACKS_RECORDING_INTERNAL_RESULT_QUEUE_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "torchtap/base/first_error.h"
#include "torchtap/base/forks.h"
#include "torchtap/callbacks/recording/budget.h"
#include "torchtap/callbacks/recording/metric_log.h"
#include "torchtap/callbacks/recording/request.h"
#include "torchtap/callbacks/recording/setup.h"
#include "torchtap/records/stats/collector.h"

namespace torchtap::internal {

// `catch_up` is for any thread between batches, and the rest for the loop's. An error of a delivery
// may have nothing to do with whoever set that off, so it waits until the loop calls `rethrow`.
class ResultQueue {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr int64_t kMaxHeldSteps = 256;
  static constexpr std::chrono::seconds kMaxHeldTime{5};
  // With more entries than this under way, the loop waits for the device.
  static constexpr size_t kMaxEntries = 64;

  // Where the results go.
  struct Outputs {
    std::function<void(MetricRecord)> metrics;
    std::function<void(const Section&, StepRecord)> records;
    std::function<Budget::Price(double share)> price_sample;
  };
  ResultQueue(const Progress& progress, MetricLog& log, Budget& budget, const RecordSetup& setup,
              Outputs outputs);

  // A rank that is failing cannot count on the others to follow, and a forked child is no rank.
  bool can_merge() const {
    return ranks_ != nullptr && !progress_.failed && !is_exiting_ && process_.is_this_one();
  }

  void set_ranks(Reducer* ranks) { ranks_ = ranks; }
  void begin_batch(Clock::time_point now);
  // The request leaves at the end of the batch, or at once outside a batch.
  void add(Request request);
  // At the end of a batch: delivers what is due, and sends the batch's requests.
  void send_requests();
  void send_metrics_if_due();

  // Both deliver every request so far, and wait for that. With ranks, all must call at the same
  // point.
  enum class With : uint8_t { kRequestsOnly, kMetrics };
  void flush(With with);
  // The same for a reader, who may be on one rank alone. It stops at what needs a collective.
  void catch_up(With with);
  void rethrow();

  // The outputs are called under this lock.
  std::recursive_timed_mutex& mutex() { return mutex_; }
  // Under that lock, on any thread: delivers all that this rank can by itself.
  void flush_before_exit();

 private:
  struct Entry {
    std::vector<Request> requests;
    MetricLog::Records metrics;
    Collector collector;
    bool is_merged = false, is_from_device = false;
  };
  enum class Wait : uint8_t { kNo, kUnlessMerged, kForAll };

  void send(With with);
  void price(Entry& entry) const;
  void deliver(Wait wait);
  void deliver(Entry& entry);
  bool attempt(const Entry& entry, std::string_view what, absl::FunctionRef<void()> action);
  void merge(Entry& entry, std::vector<MetricRecord>& metrics);

  const Progress& progress_;
  MetricLog& log_;
  Budget& budget_;
  Reducer* ranks_;
  const std::shared_ptr<Failures> failures_;
  const Outputs outputs_;
  const Process process_;

  std::recursive_timed_mutex mutex_;  // A request's `then` may read the record.
  bool is_delivering_ = false;
  std::atomic<bool> is_exiting_ = false;
  FirstError error_;
  std::vector<Request> requests_;  // Not sent yet.
  std::deque<Entry> entries_;
  bool is_any_rank_on_device_ = false;
  Clock::time_point batch_start_;
  std::optional<int64_t> metrics_sent_at_step_;
  Clock::time_point metrics_sent_at_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_INTERNAL_RESULT_QUEUE_H_
