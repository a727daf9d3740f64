// Owns attached hooks, and removes them when it dies.
//
//   tt::HookHandle both = tt::register_forward_hook(*a, log) + tt::register_forward_hook(*b, log);
//   both.pause();
//   net->forward(x);  // Quiet.
//   both.resume();

#ifndef TORCHTAP_HOOKS_HOOK_HANDLE_H_
#define TORCHTAP_HOOKS_HOOK_HANDLE_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "torchtap/hooks/intercept/hook.h"

namespace torchtap {

// A handle may outlive its modules, and may be used inside a hook, its own included. One handle
// is for one thread at a time, but other threads may run the model meanwhile. A moved-from handle
// is empty.
class [[nodiscard("the hook is removed when its handle dies; keep it, or release() it")]]
HookHandle {
 public:
  HookHandle() = default;
  // For the register functions.
  explicit HookHandle(const internal::Hooks& hooks) : hooks_(hooks.begin(), hooks.end()) {}
  HookHandle(HookHandle&& other) noexcept = default;
  HookHandle& operator=(HookHandle&& other) noexcept;
  ~HookHandle() { remove(); }

  // No call enters these hooks afterwards, in a backward pass of an earlier forward call either.
  // A hook that is running on another thread finishes, and its callable lives until then.
  void remove() noexcept;

  // Leaves the hooks attached for as long as their modules live.
  void release() { hooks_.clear(); }

  // Pauses nest. A paused hook does not run, and adds nothing to the graph. `resume` throws
  // unless the hooks are paused.
  void pause();
  void resume();

  size_t size() const { return hooks_.size(); }
  bool empty() const { return hooks_.empty(); }

  HookHandle& operator+=(HookHandle&& other);
  friend HookHandle operator+(HookHandle&& a, HookHandle&& b) {
    return std::move(a += std::move(b));
  }

 private:
  std::vector<std::weak_ptr<internal::Hook>> hooks_;
};

}  // namespace torchtap

#endif  // TORCHTAP_HOOKS_HOOK_HANDLE_H_
