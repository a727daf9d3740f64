#include "torchtap/records/formats/internal/frame_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <c10/util/Exception.h>

#include "absl/cleanup/cleanup.h"
#include "torchtap/records/formats/internal/framing.h"

namespace torchtap::internal {

FrameFile::FrameFile(std::filesystem::path path, const WriterOptions& options)
    : path_(std::move(path)), options_(options) {
  TORCH_CHECK(options.max_queued() > 0 && options.flush_interval().count() > 0,
              "max_queued and flush_interval must be positive.");
  std::error_code error;
  if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path(), error);
  if (error) fail("create the folder of", error.value());
  descriptor_ = open_unshared(path_, O_WRONLY | O_CREAT | O_APPEND);
  if (descriptor_ < 0) fail("open", errno);
  absl::Cleanup on_error = [this] { close_unshared(descriptor_); };
  // `is_being_written` holds a lock for a moment.
  for (int tries = 1; flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries) {
    TORCH_CHECK(tries < 10, "Another writer has ", path_,
                " open. Share one writer, or choose another file.");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  size_ = std::filesystem::file_size(path_, error);
  if (error) fail("append to", error.value());
  thread_ = std::thread([this] { work(); });
  std::move(on_error).Cancel();
}

FrameFile::~FrameFile() {
  {
    const std::scoped_lock lock(mutex_);
    urgent_ = stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
  flock(descriptor_, LOCK_UN);  // A child that was forked a moment ago may not have closed it yet.
  close_unshared(descriptor_);
}

std::shared_ptr<FrameFile> FrameFile::open(std::filesystem::path path,
                                           const WriterOptions& options) {
  return {new FrameFile(std::move(path), options), [](FrameFile* file) {
            if (!file->is_inherited()) delete file;
          }};
}

bool FrameFile::is_being_written(const std::filesystem::path& path) {
  const int descriptor = open_unshared(path, O_RDONLY);
  if (descriptor < 0) return false;
  const absl::Cleanup close = [descriptor] { close_unshared(descriptor); };
  return flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

void FrameFile::check_not_deleted() const {
  struct stat status = {};
  TORCH_CHECK(fstat(descriptor_, &status) != 0 || status.st_nlink > 0, "Cannot write to ", path_,
              ": it was deleted or replaced during the run, and what it held is lost. Leave the "
              "folder alone until the run has ended.");
}

void FrameFile::fail(const std::string& action, int error) const {
  TORCH_CHECK(false, "Cannot ", action, " ", path_, ": ", std::generic_category().message(error),
              ". What was written before is intact. Free some space, or choose another place.");
}

void FrameFile::truncate(uint64_t size) {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail("shorten", errno);
  size_ = size;
}

void FrameFile::append(std::function<std::string()> payload) {
  TORCH_CHECK(!is_inherited(), "A forked process cannot write to its parent's ", path_,
              ". Give it a file of its own.");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return error_ || queue_.size() < options_.max_queued(); });
  if (error_) std::rethrow_exception(error_);
  queue_.push_back(std::move(payload));
  ++appended_;
  // Waking the thread for each record would cost the training loop a system call.
  if (!urgent_ && 2 * queue_.size() >= options_.max_queued()) {
    urgent_ = true;
    changed_.notify_all();
  }
}

void FrameFile::flush() {
  if (is_inherited()) return;
  std::unique_lock lock(mutex_);
  urgent_ = must_sync_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this, wanted = appended_] { return error_ || synced_ >= wanted; });
  if (error_) std::rethrow_exception(error_);
}

std::function<void()> FrameFile::barrier() {
  return [weak = weak_from_this()] {
    if (const auto file = weak.lock()) file->flush();
  };
}

// `ends` holds where each frame ends, so that a failure can keep those that are whole.
void FrameFile::write_frames(const std::string& frames, const std::vector<size_t>& ends) {
  for (size_t done = 0; done < frames.size();) {
    const ssize_t count = ::write(descriptor_, frames.data() + done, frames.size() - done);
    if (count >= 0) {
      done += count;
    } else if (const int error = errno; error != EINTR) {
      const auto whole = std::ranges::upper_bound(ends, done);
      truncate(size_ + (whole == ends.begin() ? 0 : whole[-1]));
      fail("write to", error);
    }
  }
  size_ += frames.size();
}

void FrameFile::write(const std::vector<std::function<std::string()>>& payloads) {
  constexpr size_t kBytesAtOnce = size_t{64} << 10;
  for (size_t next = 0; next < payloads.size();) {
    std::string frames;
    std::vector<size_t> ends;
    while (next < payloads.size() && frames.size() < kBytesAtOnce) {
      append_frame(payloads[next++](), frames);
      ends.push_back(frames.size());
    }
    write_frames(frames, ends);
  }
}

// A queue that fills is written at once, but synced only when that is due: a sync takes as long as
// thousands of small frames.
void FrameFile::work() {
  using Clock = std::chrono::steady_clock;
  std::unique_lock lock(mutex_);
  Clock::time_point synced_at = Clock::now();
  const auto time_left = [&] {
    return options_.flush_interval() -
           std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - synced_at);
  };
  while (!error_ && (!stopping_ || synced_ != appended_)) {
    changed_.wait_for(lock, time_left(), [this] { return urgent_; });
    urgent_ = stopping_;
    const bool sync = std::exchange(must_sync_, false) || stopping_ || time_left().count() <= 0;
    const uint64_t appended = appended_;
    auto payloads = std::exchange(queue_, {});
    changed_.notify_all();
    lock.unlock();
    std::exception_ptr error;
    try {
      write(payloads);
      if (sync) check_not_deleted();
      if (sync && appended > synced_ && fdatasync(descriptor_) != 0) fail("sync", errno);
    } catch (...) {
      error = std::current_exception();
    }
    payloads.clear();
    lock.lock();
    error_ = error;
    if (sync) {
      synced_ = appended;
      synced_at = Clock::now();
    }
    changed_.notify_all();
  }
}

}  // namespace torchtap::internal
