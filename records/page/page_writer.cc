#include "torchtap/records/page/page_writer.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "torchtap/base/forks.h"
#include "torchtap/base/replace_file.h"
#include "torchtap/base/signals.h"
#include "torchtap/base/thread_time.h"
#include "torchtap/base/whole_file.h"
#include "torchtap/records/page/html.h"

namespace torchtap::internal {
namespace {

void write_page(const PageWriter::Options& options, const Records& records, RunState state) {
  PlotOptions plot = PlotOptions().title(options.title);
  const std::filesystem::path folder = options.path.parent_path();
  if (const int64_t earlier = options.has_record_file ? latest_earlier_run(folder) : 0;
      earlier > 0) {
    plot.remark(
        absl::StrCat("To compare this run with the one before it, run this in its folder: "
                     "torchtap-report --out=both.html . earlier-",
                     earlier));
  }
  const std::string html = overlay_html({{.name = "", .records = records, .state = state}}, plot);
  replace_file(options.path, [&](ByteSink write) { write(html); });
}

}  // namespace

class PageWriter::Thread {
 public:
  explicit Thread(const Options& options) : options_(options), thread_([this] { work(); }) {}
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() {
    {
      const absl::MutexLock lock(mutex_);
      is_stopping_ = true;
      changed_.SignalAll();
    }
    thread_.join();
  }

  // On the training thread.
  void note_news() {
    news_.store(2, std::memory_order_relaxed);  // The file may get it only after the next round.
    if (!wants_copy_.load(std::memory_order_relaxed) || !process.is_this_one()) return;
    std::optional<Records> copy;
    attempt([&] { copy = options_.load(); });
    const absl::MutexLock lock(mutex_);
    copy_ = std::move(copy);
    wants_copy_ = false;
    changed_.SignalAll();
  }

  double seconds() { return processor_seconds_of(thread_); }

  const Process process;

 private:
  using Clock = std::chrono::steady_clock;

  static void attempt(auto action) {
    try {
      action();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the last write reports it.
    }
  }

  // Returns false if the thread must stop.
  bool sleep_for(Clock::duration time) {
    const absl::MutexLock lock(mutex_);
    while (!is_stopping_ && !changed_.WaitWithTimeout(&mutex_, absl::FromChrono(time))) {
    }
    return !is_stopping_;
  }

  // Asks the training thread for the records. Returns none if that fails, or the thread must stop.
  std::optional<Records> wait_for_copy() {
    const absl::MutexLock lock(mutex_);
    wants_copy_ = true;
    while (!is_stopping_ && wants_copy_) changed_.Wait(&mutex_);
    return std::exchange(copy_, std::nullopt);
  }

  void work() {
    block_signals_on_this_thread();
    Clock::duration distance = std::min<Clock::duration>(std::chrono::seconds(2), options_.every);
    for (Clock::duration took = {}; sleep_for(std::max(distance, 500 * took));) {
      distance = std::min<Clock::duration>(2 * distance, options_.every);
      if (news_ == 0) continue;
      --news_;
      const std::optional<Records> copy = options_.has_record_file ? std::nullopt : wait_for_copy();
      if (!copy && !options_.has_record_file) continue;
      const Clock::time_point start = Clock::now();
      attempt([&] { write_page(options_, copy ? *copy : options_.load(), RunState::kRunning); });
      took = Clock::now() - start;
    }
  }

  const Options options_;
  std::atomic<int> news_ = 0;
  std::atomic<bool> wants_copy_ = false;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::optional<Records> copy_ ABSL_GUARDED_BY(mutex_);
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

PageWriter::PageWriter(Options options) : options_(std::move(options)) {}
PageWriter::~PageWriter() = default;

int64_t PageWriter::start(const ModuleTree& tree) {
  began_ = has_failed_ = false;
  remove_unfinished_files(options_.path.parent_path());
  return first_step_ = runs_.start(tree);
}

void PageWriter::write_settings(const RunSettings& /*settings*/) {
  // A record file takes the page along. See Note [A folder that is used again].
  if (!options_.has_record_file && !runs_.continues_at(first_step_))
    set_run_aside(options_.path.parent_path());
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

double PageWriter::thread_seconds() { return thread_ ? thread_->seconds() : 0; }

void PageWriter::finish(int64_t next_step) {
  thread_ = nullptr;
  if (!began_) return;
  runs_.finish(next_step);
  const Records records = options_.load();
  std::async(std::launch::async, [&] {
    block_signals_on_this_thread();
    write_page(options_, records, has_failed_ ? RunState::kFailed : RunState::kFinished);
  }).get();
}

}  // namespace torchtap::internal
