// Epoch-based reclamation. Readers of the hook table take no lock and write to no shared cache
// line, so threads that run one model do not slow each other down.

#ifndef TORCHTAP_BASE_RECLAIM_H_
#define TORCHTAP_BASE_RECLAIM_H_

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>

namespace torchtap::internal {

// Destroys the retired objects that no reader can hold. That runs users' destructors, so call it
// with no lock held.
void reclaim();

// Whatever is retired while a ReadScope lives outlives it. Scopes nest. Every hooked call opens
// one, so it is inline.
class ReadScope {
 public:
  static constexpr uint64_t kNotReading = std::numeric_limits<uint64_t>::max();

  // One for each thread.
  struct alignas(64) Reader {
    std::atomic<uint64_t> since = kNotReading;
    bool must_fence = true;
    bool taken = false;  // By a live thread. Guarded by the mutex in reclaim.cc.
  };

  ReadScope() : outermost_(this_reader_) {
    if (outermost_ == nullptr) [[unlikely]] {
      outermost_ = take_reader();
    }
    if (outermost_->since.load(std::memory_order_relaxed) != kNotReading) {
      outermost_ = nullptr;
    } else if (outermost_->must_fence) [[unlikely]] {
      outermost_->since.store(epoch_.load());
    } else {
      outermost_->since.store(epoch_.load(), std::memory_order_release);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
  }
  ~ReadScope() {
    if (outermost_ == nullptr) return;
    outermost_->since.store(kNotReading, std::memory_order_release);
    if (any_retired_.load(std::memory_order_relaxed)) [[unlikely]] {
      reclaim();
    }
  }
  ReadScope(const ReadScope&) = delete;
  ReadScope& operator=(const ReadScope&) = delete;

 private:
  friend void retire(std::shared_ptr<const void> object);
  friend void reclaim();
  static Reader* take_reader();

  static constinit std::atomic<uint64_t> epoch_;
  static constinit std::atomic<bool> any_retired_;
  static constinit thread_local Reader* this_reader_;

  Reader* outermost_;  // Null inside another scope.
};

// Takes over an object that new readers can no longer find.
void retire(std::shared_ptr<const void> object);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_RECLAIM_H_
