#include "torchtap/records/page/page_writer.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "torchtap/base/forks.h"
#include "torchtap/records/page/html.h"

namespace torchtap::internal {

class PageWriter::Thread {
 public:
  explicit Thread(const Options& options) : options_(options), thread_([this] { work(); }) {}
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  // On the training thread.
  void note_news() {
    news_.store(2, std::memory_order_relaxed);  // The file may get it only after the next round.
    if (!wants_copy_.load(std::memory_order_relaxed) || !process.is_this_one()) return;
    wants_copy_ = false;
    const std::scoped_lock lock(mutex_);
    attempt([&] { copy_ = options_.load(); });
    changed_.notify_all();
  }

  const Process process;

 private:
  using Clock = std::chrono::steady_clock;

  static void attempt(auto action) {
    try {
      action();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the last write reports it.
    }
  }

  void work() {
    std::unique_lock lock(mutex_);
    Clock::duration distance = std::min<Clock::duration>(std::chrono::seconds(2), options_.every);
    Clock::duration took = {};
    while (!changed_.wait_for(lock, std::max(distance, 200 * took), [&] { return is_stopping_; })) {
      distance = std::min<Clock::duration>(2 * distance, options_.every);
      if (news_ == 0) continue;
      --news_;
      if (!options_.loads_on_any_thread) {
        wants_copy_ = true;
        changed_.wait(lock, [&] { return is_stopping_ || copy_; });
        if (is_stopping_) return;
      }
      const std::optional<Records> copy = std::exchange(copy_, std::nullopt);
      lock.unlock();
      const Clock::time_point start = Clock::now();
      attempt([&] {
        write_html(options_.path, copy ? *copy : options_.load(),
                   PlotOptions().title(options_.title));
      });
      took = Clock::now() - start;
      lock.lock();
    }
  }

  const Options options_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> news_ = 0;
  std::atomic<bool> wants_copy_ = false;
  std::optional<Records> copy_;
  bool is_stopping_ = false;
  std::thread thread_;
};

PageWriter::PageWriter(Options options) : options_(std::move(options)) {}
PageWriter::~PageWriter() = default;

int64_t PageWriter::start(const ModuleTree& /*tree*/) {
  began_ = false;
  return 0;
}

void PageWriter::write_settings(const RunSettings& /*settings*/) {
  began_ = true;
  if (options_.every.count() == 0) return;
  // A forked child has no such thread to join.
  thread_ = {new Thread(options_), [](Thread* thread) {
               if (thread->process.is_this_one()) delete thread;
             }};
}

void PageWriter::write(std::shared_ptr<const StepRecord> /*record*/) {
  if (thread_) thread_->note_news();
}

void PageWriter::write_metrics(const std::shared_ptr<const MetricRecord>& /*record*/) {
  if (thread_) thread_->note_news();
}

void PageWriter::finish(int64_t /*next_step*/) {
  thread_ = nullptr;
  if (began_) write_html(options_.path, options_.load(), PlotOptions().title(options_.title));
}

}  // namespace torchtap::internal
