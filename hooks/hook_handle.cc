#include "torchtap/hooks/hook_handle.h"

#include <utility>

#include <c10/util/Exception.h>

#include "torchtap/hooks/intercept/table.h"

namespace torchtap {
namespace {

internal::Hooks lock_all(const std::vector<std::weak_ptr<internal::Hook>>& hooks) {
  internal::Hooks alive;
  alive.reserve(hooks.size());
  for (const auto& weak : hooks) {
    if (auto hook = weak.lock()) alive.push_back(std::move(hook));
  }
  return alive;
}

}  // namespace

HookHandle& HookHandle::operator=(HookHandle&& other) noexcept {
  HookHandle previous(std::move(other));
  hooks_.swap(previous.hooks_);
  return *this;
}

void HookHandle::remove() noexcept {
  if (!hooks_.empty()) internal::erase_hooks(lock_all(std::exchange(hooks_, {})));
}

void HookHandle::pause() {
  for (const auto& hook : lock_all(hooks_)) ++hook->blocked;
}

void HookHandle::resume() {
  const internal::Hooks hooks = lock_all(hooks_);
  for (const auto& hook : hooks) {
    TORCH_CHECK(!hook->active(), "resume() was called on a hook that is not paused.");
  }
  for (const auto& hook : hooks) --hook->blocked;
}

HookHandle& HookHandle::operator+=(HookHandle&& other) {
  HookHandle taken(std::move(other));
  hooks_.insert(hooks_.end(), taken.hooks_.begin(), taken.hooks_.end());
  taken.release();
  return *this;
}

}  // namespace torchtap
