#include "torchtap/callbacks/recording/budget.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace torchtap::internal {
namespace {

// Parts of the budget. Clocks do not see that recording slows the training's next operators, by
// pushing their data out of the cache. So what they do see must stay below the whole.
constexpr double kMeasuredPart = 0.75, kLeastForSamples = 0.25, kForGradientNorm = 0.25;
// The gradient norm starts with the allowance of so many seconds of training, so that a short run
// has it on every batch.
constexpr double kSecondsInAdvance = 5;

constinit thread_local Budget::Charge* innermost_charge = nullptr;

double in_seconds(Budget::Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

void Budget::Charge::begin(Budget& budget, Account account, Work work) {
  Charge* const outer = innermost_charge;
  times_device_ = outer != nullptr && outer->times_device_ && account != kTraining;
  if (work == Work::kMayLaunchKernels && !times_device_ && account != kTraining &&
      budget.stream.is_on_device() && budget.has_device_clock_ && !budget.stream.is_capturing()) {
    times_device_ = budget.with_device_clock([&] { on_device_.emplace(budget.stream.current()); });
  } else if (outer == nullptr ? account == kTraining
                              : outer->budget_ == &budget && outer->account_ == account) {
    return;
  }
  budget_ = &budget;
  account_ = account;
  outer_ = std::exchange(innermost_charge, this);
  since_ = Clock::now();
  if (outer != nullptr) outer->budget_->add(outer->account_, since_ - outer->since_);
}

void Budget::Charge::end() {
  const Clock::time_point now = Clock::now();
  budget_->add(account_, now - since_);
  innermost_charge = outer_;
  if (outer_ != nullptr) outer_->since_ = now;
  if (!on_device_) return;
  budget_->with_device_clock([this, &start = *on_device_] {
    const std::scoped_lock lock(budget_->mutex_);
    budget_->spans_.push_back({account_, start, Moment(start.stream)});
  });
}

// A backend may have no clock. If the device itself has failed, the program's next call reports it.
bool Budget::with_device_clock(absl::FunctionRef<void()> action) {
  try {
    action();
    return true;
  } catch (const std::exception&) {
    has_device_clock_ = false;
    return false;
  }
}

void Budget::add(Account account, Clock::duration time) {
  if (account != kTraining) spent_[account].fetch_add(time.count(), std::memory_order_relaxed);
}

double Budget::spent(Account account) const {
  return in_seconds(Clock::duration(spent_[account].load(std::memory_order_relaxed)));
}

// The host's time has been charged already.
void Budget::collect_device_times() {
  if (!stream.is_on_device() || stream.is_capturing()) return;
  const std::scoped_lock lock(mutex_);
  const bool works = with_device_clock([this] {
    for (; !spans_.empty() && spans_[0].end.event->query(); spans_.pop_front()) {
      const auto& [account, start, end] = spans_[0];
      const std::chrono::duration<double> more(start.device_seconds_until(end) -
                                               start.host_seconds_until(end));
      if (more.count() > 0) add(account, std::chrono::duration_cast<Clock::duration>(more));
    }
  });
  if (!works) spans_.clear();
}

void Budget::begin_batch(Clock::time_point now, bool trains) {
  if (!is_counting()) return;
  first_batch_ = first_batch_.value_or(now);
  open_batch_ = now;
  batches_ += trains ? 1 : 0;
  collect_device_times();
}

void Budget::end_batch() {
  if (const auto start = std::exchange(open_batch_, std::nullopt))
    in_batches_ += in_seconds(Clock::now() - *start);
}

// A writer that opens a new file starts a new thread, and counts from 0 again.
void Budget::note_thread_seconds(double seconds) {
  thread_seconds_ += std::max(seconds - std::exchange(latest_of_threads_, seconds), 0.0);
}

double Budget::time_for_budget() const {
  if (stream.is_on_device() && first_batch_) return in_seconds(Clock::now() - *first_batch_);
  return in_batches_ + (open_batch_ ? in_seconds(Clock::now() - *open_batch_) : 0);
}

bool Budget::affords_gradient_norm(double share) {
  // One slow norm, as when the thread loses its core, must not cost the next hundred their turn. So
  // each counts for no more than the one before it has cost.
  const double total = spent(kGradientNorm);
  const double counted = norm_.counted + std::min(total - norm_.total, norm_.latest);
  const double time = stream.is_on_device() ? time_for_budget() : in_batches_;
  if (counted > kForGradientNorm * share * (kSecondsInAdvance + time)) return false;
  norm_ = {.total = total, .latest = total - norm_.total, .counted = counted};
  return true;
}

double Budget::Price::interval(double share) const {
  return sample / std::max((kMeasuredPart * share) - rest, kLeastForSamples * share);
}

Budget::Price Budget::price_sample(double share) {
  if (batches_ == priced_.batches) return priced_.price;
  collect_device_times();
  const auto news = [](double& before, double now) { return now - std::exchange(before, now); };
  const auto batches = static_cast<double>(batches_ - std::exchange(priced_.batches, batches_));
  const double cost = news(priced_.samples, spent(kSamples));
  const double time = news(priced_.work, time_for_budget());
  const double others = news(priced_.others, spent(kGradientNorm) + spent(kRest) + thread_seconds_);
  // Some of the costs lie outside the batches, so they may add up to more than the time.
  const double work = std::max({time - cost - others, time / 10, 1e-9});
  priced_.debt += others;
  const double repaid = std::min(priced_.debt, (kMeasuredPart - kLeastForSamples) * share * work);
  priced_.debt -= repaid;
  return priced_.price = {cost / (work / batches), repaid / work};
}

double Budget::overhead() {
  const double time = first_batch_ ? in_seconds(Clock::now() - *first_batch_) : 0;
  return (spent_in_loop() + thread_seconds_) / std::max({time - spent_in_loop(), time / 10, 1e-9});
}

}  // namespace torchtap::internal
