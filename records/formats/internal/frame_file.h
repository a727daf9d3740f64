// Appends frames to a file, from a thread of its own.

#ifndef TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAME_FILE_H_
#define TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAME_FILE_H_

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "torchtap/base/forks.h"
#include "torchtap/records/formats/writer_options.h"

namespace torchtap::internal {

// After a failure, the file ends at its last whole frame, nothing more is written, and `append`
// and `flush` throw.
class FrameFile : public std::enable_shared_from_this<FrameFile> {
 public:
  // Creates the file and its folder if need be, and locks the file against other writers.
  FrameFile(std::filesystem::path path, const WriterOptions& options);
  // The same, but a forked child never destroys it: the thread is gone there, and its mutex may be
  // held.
  static std::shared_ptr<FrameFile> open(std::filesystem::path path, const WriterOptions& options);
  // By any process.
  static bool is_being_written(const std::filesystem::path& path);
  // Writes what is queued. Call `flush` first to hear of a failure.
  ~FrameFile();
  FrameFile(const FrameFile&) = delete;
  FrameFile& operator=(const FrameFile&) = delete;

  // Both only while nothing is queued: before the first `append`, or after `flush`.
  uint64_t size() const { return size_; }
  void truncate(uint64_t size);

  // In a forked child, `append` throws and `flush` does nothing.
  bool is_inherited() const { return !process_.is_this_one(); }

  // `payload` is called on the writing thread.
  void append(std::function<std::string()> payload);
  // Returns when everything appended so far is on disk.
  void flush();
  // The same as a function for any thread, which does not keep the file open.
  std::function<void()> barrier();

 private:
  void work();
  void check_not_deleted() const;
  void write(const std::vector<std::function<std::string()>>& payloads);
  void write_frames(const std::string& frames, const std::vector<size_t>& ends);
  [[noreturn]] void fail(const std::string& action, int error) const;

  const std::filesystem::path path_;
  const WriterOptions options_;
  const Process process_;
  int descriptor_ = -1;
  uint64_t size_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::function<std::string()>> queue_;
  uint64_t appended_ = 0, synced_ = 0;
  bool urgent_ = false, must_sync_ = false, stopping_ = false;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAME_FILE_H_
