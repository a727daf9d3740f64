#include "torchtap/base/reclaim.h"

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"

namespace torchtap::internal {

namespace {

using Reader = ReadScope::Reader;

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

}  // namespace

constinit std::atomic<uint64_t> ReadScope::epoch_ = 0;
constinit std::atomic<bool> ReadScope::any_retired_ = false;
constinit thread_local Reader* ReadScope::this_reader_ = nullptr;

Reader* ReadScope::take_reader() {
  struct GiveBackAtThreadExit {
    ~GiveBackAtThreadExit() {
      const std::scoped_lock lock(state().mutex);
      std::exchange(this_reader_, nullptr)->taken = false;
    }
  };
  const std::scoped_lock lock(state().mutex);
  auto& readers = state().readers;
  const auto free = std::ranges::find(readers, false, &Reader::taken);
  this_reader_ = free == readers.end() ? &readers.emplace_back() : &*free;
  this_reader_->taken = true;
  this_reader_->must_fence = !writers_fence();
  thread_local const GiveBackAtThreadExit give_back;
  return this_reader_;
}

void retire(std::shared_ptr<const void> object) {
  const std::scoped_lock lock(state().mutex);
  state().retired.emplace_back(ReadScope::epoch_.fetch_add(1), std::move(object));
  ReadScope::any_retired_.store(true, std::memory_order_relaxed);
}

void reclaim() {
  std::vector<std::shared_ptr<const void>> unreachable;  // Outlives the lock.
  const std::scoped_lock lock(state().mutex);
  uint64_t& fenced_until = state().fenced_until;
  if (const uint64_t now = ReadScope::epoch_.load(); now > fenced_until) {
    if (!writers_fence() || kernel_fences(kFenceOwnThreads)) fenced_until = now;
  }
  uint64_t oldest = fenced_until;
  for (const Reader& reader : state().readers) oldest = std::min(oldest, reader.since.load());
  auto& retired = state().retired;
  for (; !retired.empty() && retired.front().first < oldest; retired.pop_front()) {
    unreachable.push_back(std::move(retired.front().second));
  }
  ReadScope::any_retired_.store(!retired.empty(), std::memory_order_relaxed);
}

}  // namespace torchtap::internal
