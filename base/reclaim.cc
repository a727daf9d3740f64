#include "torchtap/base/reclaim.h"

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <limits>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"

namespace torchtap::internal {

constexpr uint64_t kNotReading = std::numeric_limits<uint64_t>::max();

struct alignas(64) Reader {
  std::atomic<uint64_t> since = kNotReading;
  int depth = 0;
  bool must_fence = true;
  bool taken = false;  // By a live thread. Guarded by State::mutex.
};

namespace {

struct State {
  std::mutex mutex;
  std::deque<Reader> readers;
  std::deque<std::pair<uint64_t, std::shared_ptr<const void>>> retired;  // Oldest first.
  uint64_t fenced_until = 0;  // What was retired before this epoch is no longer found by anyone.
};

// A reader's announcement must be seen before it reads the table. A fence for that would be half of
// a hook's cost, so the rare writer has the kernel fence all threads instead, where it may.
constexpr int kFenceOwnThreads = 8, kRegisterForThat = 16;  // The commands of membarrier(2).
bool kernel_fences([[maybe_unused]] int command) {
#ifdef SYS_membarrier
  return syscall(SYS_membarrier, command, 0, 0) == 0;
#else
  return false;
#endif
}
bool writers_fence() {
  static const bool is_allowed = kernel_fences(kRegisterForThat);
  return is_allowed;
}

State& state() {
  static absl::NoDestructor<State> state;
  return *state;
}

constinit std::atomic<uint64_t> epoch = 0;
constinit std::atomic<bool> any_retired = false;
constinit thread_local Reader* this_reader = nullptr;

[[gnu::noinline]] Reader* take_reader() {
  struct GiveBackAtThreadExit {
    ~GiveBackAtThreadExit() {
      const std::scoped_lock lock(state().mutex);
      std::exchange(this_reader, nullptr)->taken = false;
    }
  };
  const std::scoped_lock lock(state().mutex);
  auto& readers = state().readers;
  const auto free = std::ranges::find(readers, false, &Reader::taken);
  this_reader = free == readers.end() ? &readers.emplace_back() : &*free;
  this_reader->taken = true;
  this_reader->must_fence = !writers_fence();
  thread_local const GiveBackAtThreadExit give_back;
  return this_reader;
}

}  // namespace

ReadScope::ReadScope() : reader_(this_reader) {
  if (reader_ == nullptr) [[unlikely]] {
    reader_ = take_reader();
  }
  if (reader_->depth++ != 0) return;
  if (reader_->must_fence) [[unlikely]] {
    reader_->since.store(epoch.load());
  } else {
    reader_->since.store(epoch.load(), std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
}

ReadScope::~ReadScope() {
  if (--reader_->depth != 0) return;
  reader_->since.store(kNotReading, std::memory_order_release);
  if (any_retired.load(std::memory_order_relaxed)) [[unlikely]] {
    reclaim();
  }
}

void retire(std::shared_ptr<const void> object) {
  const std::scoped_lock lock(state().mutex);
  state().retired.emplace_back(epoch.fetch_add(1), std::move(object));
  any_retired.store(true, std::memory_order_relaxed);
}

void reclaim() {
  std::vector<std::shared_ptr<const void>> unreachable;  // Outlives the lock.
  const std::scoped_lock lock(state().mutex);
  uint64_t& fenced_until = state().fenced_until;
  if (const uint64_t now = epoch.load(); now > fenced_until) {
    if (!writers_fence() || kernel_fences(kFenceOwnThreads)) fenced_until = now;
  }
  uint64_t oldest = fenced_until;
  for (const Reader& reader : state().readers) oldest = std::min(oldest, reader.since.load());
  auto& retired = state().retired;
  for (; !retired.empty() && retired.front().first < oldest; retired.pop_front()) {
    unreachable.push_back(std::move(retired.front().second));
  }
  any_retired.store(!retired.empty(), std::memory_order_relaxed);
}

}  // namespace torchtap::internal
