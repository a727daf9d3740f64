// Appends frames to a file, from a thread of its own.

#ifndef TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAME_FILE_H_
#define TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAME_FILE_H_

#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "torchtap/base/forks.h"
#include "torchtap/base/thread_time.h"
#include "torchtap/records/formats/internal/frame_output.h"
#include "torchtap/records/formats/writer_options.h"

namespace torchtap::internal {

// After a failure, the file ends at its last whole frame, nothing more is written, and `append`
// and `flush` throw. With `WriterOptions::on_failure` they never throw, and the thread tries again.
class FrameFile : public std::enable_shared_from_this<FrameFile> {
 public:
  // Makes the payload which says that the frames of these steps are missing.
  using GapNote = std::function<std::string(int64_t first_step, int64_t last_step)>;

  // Creates the file and its folder if need be, and locks the file against other writers. A forked
  // child never destroys the result: the thread is gone there, and its mutex may be held.
  static std::shared_ptr<FrameFile> open(std::filesystem::path path, const WriterOptions& options,
                                         GapNote gap_note = nullptr);
  // Writes what is queued. Call `flush` first to hear of a failure.
  ~FrameFile();
  FrameFile(const FrameFile&) = delete;
  FrameFile& operator=(const FrameFile&) = delete;

  // Both only while nothing is queued: before the first `append`, or after `flush`.
  uint64_t size() ABSL_LOCKS_EXCLUDED(output_mutex_);
  void truncate(uint64_t size) ABSL_LOCKS_EXCLUDED(output_mutex_);

  // In a forked child, `append` throws and `flush` does nothing.
  bool is_inherited() const { return !process_.is_this_one(); }

  // `payload` is called on the writing thread. A frame without a step is never dropped.
  void append(std::function<std::string()> payload, int64_t step = -1);
  // Returns when everything appended so far is on disk.
  void flush();
  // The same as a function for any thread, which does not keep the file open.
  std::function<void()> barrier();
  double thread_seconds() { return processor_seconds_of(thread_); }

 private:
  using Payloads = std::vector<std::pair<std::function<std::string()>, int64_t>>;

  FrameFile(std::filesystem::path path, const WriterOptions& options, GapNote gap_note);
  void work();
  void write_queue(bool sync) ABSL_LOCKS_EXCLUDED(mutex_, output_mutex_);
  void write(const Payloads& payloads, bool sync) ABSL_EXCLUSIVE_LOCKS_REQUIRED(output_mutex_);
  void note_missing(int64_t step) ABSL_EXCLUSIVE_LOCKS_REQUIRED(output_mutex_);
  void end_with_gap_note() ABSL_LOCKS_EXCLUDED(output_mutex_);
  bool attempt(absl::FunctionRef<void()> action) const;

  const std::filesystem::path path_;
  const WriterOptions options_;
  const GapNote gap_note_;
  const Process process_;

  absl::Mutex output_mutex_;
  FrameOutput output_ ABSL_GUARDED_BY(output_mutex_);
  // The first and the last step of the frames that have been dropped.
  std::optional<std::pair<int64_t, int64_t>> gap_ ABSL_GUARDED_BY(output_mutex_);

  absl::Mutex mutex_;
  absl::CondVar changed_;
  Payloads queue_ ABSL_GUARDED_BY(mutex_);
  // Counts of frames: those that have been queued, and those that are known to be on disk.
  uint64_t appended_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t synced_ ABSL_GUARDED_BY(mutex_) = 0;
  bool must_sync_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::exception_ptr error_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAME_FILE_H_
