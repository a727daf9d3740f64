#include "torchtap/base/reclaim.h"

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
  bool taken = false;  // By a live thread. Guarded by State::mutex.
};

namespace {

struct State {
  std::mutex mutex;
  std::deque<Reader> readers;
  std::deque<std::pair<uint64_t, std::shared_ptr<const void>>> retired;  // Oldest first.
};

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
  thread_local const GiveBackAtThreadExit give_back;
  return this_reader;
}

}  // namespace

ReadScope::ReadScope() : reader_(this_reader) {
  if (reader_ == nullptr) [[unlikely]] {
    reader_ = take_reader();
  }
  if (reader_->depth++ == 0) reader_->since.store(epoch.load());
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
  uint64_t oldest = kNotReading;
  for (const Reader& reader : state().readers) oldest = std::min(oldest, reader.since.load());
  auto& retired = state().retired;
  for (; !retired.empty() && retired.front().first < oldest; retired.pop_front()) {
    unreachable.push_back(std::move(retired.front().second));
  }
  any_retired.store(!retired.empty(), std::memory_order_relaxed);
}

}  // namespace torchtap::internal
