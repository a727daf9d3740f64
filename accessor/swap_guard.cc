#include "torchtap/accessor/swap_guard.h"

#include <algorithm>
#include <mutex>
#include <ranges>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"

namespace torchtap {
namespace {

using internal::Change;

// The changes that have a live guard, oldest first.
class LiveChanges {
 public:
  void add(Change* change) {
    const std::scoped_lock lock(mutex_);
    changes_.push_back(change);
  }

  // Returns the later changes that were made on top of this one.
  std::vector<Change*> remove(Change* change) {
    const std::scoped_lock lock(mutex_);
    auto later =
        changes_.erase(std::ranges::find(changes_ | std::views::reverse, change).base() - 1);
    if (later == changes_.end()) return {};
    std::vector<const void*> subjects = change->subjects();
    absl::flat_hash_set<const void*> touched(subjects.begin(), subjects.end());
    std::vector<Change*> on_top;
    for (; later != changes_.end(); ++later) {
      subjects = (*later)->subjects();
      if (std::ranges::none_of(subjects, [&](const void* s) { return touched.contains(s); }))
        continue;
      touched.insert(subjects.begin(), subjects.end());
      on_top.push_back(*later);
    }
    return on_top;
  }

 private:
  std::mutex mutex_;
  std::vector<Change*> changes_;
};

LiveChanges& live_changes() {
  static absl::NoDestructor<LiveChanges> changes;
  return *changes;
}

}  // namespace

SwapGuard::SwapGuard(std::unique_ptr<Change> change) : change_(std::move(change)) {
  change_->exchange();
  live_changes().add(change_.get());
}

SwapGuard& SwapGuard::operator=(SwapGuard&& other) noexcept {
  if (this != &other) {
    restore();
    change_ = std::move(other.change_);
  }
  return *this;
}

void SwapGuard::restore() noexcept {
  const std::unique_ptr<Change> change = std::move(change_);
  if (!change) return;
  const std::vector<Change*> on_top = live_changes().remove(change.get());
  for (Change* later : on_top | std::views::reverse) later->exchange();
  change->undo();
  for (Change* later : on_top) later->exchange();
}

void SwapGuard::commit() noexcept {
  if (change_) live_changes().remove(change_.get());
  change_.reset();
}

}  // namespace torchtap
