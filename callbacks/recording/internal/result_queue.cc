#include "torchtap/callbacks/recording/internal/result_queue.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/callbacks/recording/failures.h"
#include "torchtap/callbacks/recording/sample.h"

namespace torchtap::internal {
namespace {

constexpr size_t kMaxValuesOnDevice = 4096;
constexpr std::string_view kFromDevice = "values from the device";

Budget::Account account_of(const Request& request) {
  return request.sample ? request.sample->settings.account : Budget::kRest;
}

// The work that is shared between requests counts as that of the samples, if there are any.
Budget::Account account_of(const std::vector<Request>& requests) {
  Budget::Account account = requests.empty() ? Budget::kRest : Budget::kTraining;
  for (const Request& each : requests) account = std::min(account, account_of(each));
  return account;
}

bool is_for_all_ranks(const Request& request) { return !request.is_local; }

}  // namespace

ResultQueue::ResultQueue(const Progress& progress, MetricLog& log, Budget& budget,
                         const RecordSetup& setup, Outputs outputs)
    : progress_(progress),
      log_(log),
      budget_(budget),
      ranks_(setup.ranks.get()),
      failures_(setup.failures),
      outputs_(std::move(outputs)) {}

void ResultQueue::begin_batch(Clock::time_point now) {
  batch_start_ = now;
  if (metrics_sent_at_step_) return;
  metrics_sent_at_step_ = progress_.step;
  metrics_sent_at_ = now;
}

void ResultQueue::add(Request request) {
  const std::scoped_lock lock(mutex_);
  requests_.push_back(std::move(request));
  if (progress_.in_batch) return;
  send(With::kRequestsOnly);
  deliver(Wait::kNo);
}

void ResultQueue::send_requests() {
  const std::scoped_lock lock(mutex_);
  if (entries_.empty() && requests_.empty()) return;
  const bool merges = ranks_ != nullptr && std::ranges::any_of(requests_, is_for_all_ranks);
  const bool is_urgent = std::ranges::any_of(requests_, &Request::is_urgent);
  if ((merges || progress_.phase == Phase::kTrain) &&
      std::ranges::any_of(entries_, &Entry::is_merged))
    deliver(Wait::kForAll);
  send(With::kRequestsOnly);
  const bool waits = is_urgent || (merges && !is_any_rank_on_device_);
  deliver(waits ? Wait::kForAll : Wait::kNo);
}

void ResultQueue::send_metrics_if_due() {
  const std::scoped_lock lock(mutex_);
  const bool is_old = progress_.step - *metrics_sent_at_step_ >= kMaxHeldSteps;
  if (ranks_ != nullptr) {
    if (!is_old || progress_.phase != Phase::kTrain) return;
  } else if (const size_t on_device = log_.num_on_device();
             on_device > 0 && on_device < kMaxValuesOnDevice && !is_old &&
             batch_start_ - metrics_sent_at_ < kMaxHeldTime) {
    return;
  }
  send(With::kMetrics);
  deliver(ranks_ != nullptr && !is_any_rank_on_device_ ? Wait::kForAll : Wait::kNo);
}

void ResultQueue::flush(With with) {
  const std::scoped_lock lock(mutex_);
  if (is_delivering_) return;
  send(with);
  deliver(Wait::kForAll);
}

void ResultQueue::catch_up(With with) {
  if (ranks_ == nullptr) return flush(with);
  const std::scoped_lock lock(mutex_);
  deliver(Wait::kUnlessMerged);
}

void ResultQueue::rethrow() {
  const std::scoped_lock lock(mutex_);
  std::exchange(error_, {}).rethrow();
}

void ResultQueue::flush_before_exit() {
  is_exiting_ = true;
  flush(With::kMetrics);
}

// Under tt::watch it is no error if a device or the ranks fail, unless a callback of the user's own
// is waiting for the entry.
bool ResultQueue::attempt(const Entry& entry, std::string_view what,
                          absl::FunctionRef<void()> action) {
  const bool only_observes = std::ranges::all_of(
      entry.requests, [](const Request& each) { return each.section->failures != nullptr; });
  return failures_ && only_observes ? internal::attempt(failures_.get(), what, action)
                                    : error_.attempt(action);
}

void ResultQueue::send(With with) {
  if ((with == With::kRequestsOnly && requests_.empty()) || budget_.stream.is_capturing()) return;
  const Budget::Charge charge(&budget_, account_of(requests_));
  Entry entry;
  entry.requests = std::exchange(requests_, {});
  for (const Request& request : entry.requests) {
    if (request.sample) request.sample->close(entry.collector);
  }
  entry.is_merged = ranks_ != nullptr && (with == With::kMetrics ||
                                          std::ranges::any_of(entry.requests, is_for_all_ranks));
  if (entry.is_merged || ranks_ == nullptr) {
    if (metrics_sent_at_step_) metrics_sent_at_step_ = progress_.step;
    metrics_sent_at_ = batch_start_;
    log_.read_with(entry.collector);
    entry.metrics = log_.take();
  }
  entry.is_from_device = !entry.collector.empty();
  if (!attempt(entry, kFromDevice, [&] { entry.collector.send(); })) return;
  entries_.push_back(std::move(entry));
}

// Callbacks that have a budget and sample the same batch count each other's cost. So they ask for
// the same interval, and go on sampling together.
void ResultQueue::price(Entry& entry) const {
  for (Request& request : entry.requests) {
    if (const std::optional<double> share = request.overhead_budget)
      request.share.interval = outputs_.price_sample(*share).interval(*share);
  }
}

void ResultQueue::deliver(Wait wait) {
  if (budget_.stream.is_capturing() || std::exchange(is_delivering_, true)) return;
  const absl::Cleanup done = [this] { is_delivering_ = false; };
  while (!entries_.empty()) {
    if (entries_[0].is_merged && wait != Wait::kForAll) break;
    // A forked child cannot use its parent's device.
    const bool is_lost = entries_[0].is_from_device && !process_.is_this_one();
    if (!is_lost && wait == Wait::kNo && entries_.size() <= kMaxEntries &&
        !entries_[0].collector.has_arrived())
      break;
    Entry entry = std::move(entries_[0]);
    entries_.pop_front();
    if (!is_lost) deliver(entry);
  }
}

void ResultQueue::deliver(Entry& entry) {
  const auto fetch = [&] {
    // While the loop waits, the device is still training.
    const Budget::Charge waiting(entry.collector.has_arrived() ? nullptr : &budget_,
                                 Budget::kTraining);
    entry.collector.fetch();
  };
  const Budget::Charge charge(&budget_, account_of(entry.requests));
  if (entry.is_from_device && !attempt(entry, kFromDevice, fetch)) return;
  price(entry);
  for (Request& request : entry.requests) {
    if (request.sample) request.share.record = request.sample->take();
  }
  std::vector<MetricRecord> metrics = MetricLog::settle(entry.metrics);
  // Where the ranks fail, this one keeps its own metrics, so that its record has every step.
  if (entry.is_merged &&
      !(can_merge() && attempt(entry, "the values of other ranks", [&] { merge(entry, metrics); })))
    std::erase_if(entry.requests, is_for_all_ranks);
  for (MetricRecord& record : metrics) error_.attempt([&] { outputs_.metrics(std::move(record)); });
  for (Request& request : entry.requests) {
    const Budget::Charge own(&budget_, account_of(request));
    error_.attempt([&] {
      if (request.sample) request.sample->answer(request.share.record);
      if (request.then) {
        internal::attempt(request.section->failures.get(), "all findings",
                          [&] { request.then(request.share); });
      }
      outputs_.records(*request.section, std::move(request.share.record));
    });
  }
}

void ResultQueue::merge(Entry& entry, std::vector<MetricRecord>& metrics) {
  Reducer::Results results = {.metrics = metrics, .is_from_device = entry.is_from_device};
  for (Request& request : entry.requests) {
    if (is_for_all_ranks(request)) results.samples.push_back(std::move(request.share));
  }
  results = ranks_->reduce(results);
  for (size_t next = 0; Request& request : entry.requests) {
    if (is_for_all_ranks(request)) request.share = std::move(results.samples.at(next++));
  }
  metrics = std::move(results.metrics);
  is_any_rank_on_device_ |= results.is_from_device;
}

}  // namespace torchtap::internal
