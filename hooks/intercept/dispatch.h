// The one dispatcher behind every way of intercepting `forward`.

#ifndef TORCHTAP_HOOKS_INTERCEPT_DISPATCH_H_
#define TORCHTAP_HOOKS_INTERCEPT_DISPATCH_H_

#include <cstdint>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "torchtap/hooks/intercept/frame.h"
#include "torchtap/hooks/intercept/hook.h"

namespace torchtap::internal {

// Runs the global hooks, the module's hooks and `forward`. Leaves a result in the frame, or throws.
void dispatch(Frame& frame);

template <typename Result, typename... Args>
Result dispatch_typed(Module& module,
                      std::type_identity_t<absl::FunctionRef<Result(Args&...)>> forward,
                      Args&... args) {
  TypedFrame<Result, Args...> frame(module, forward, args...);
  dispatch(frame);
  return frame.take_result();
}

// For a Sequential, whose entry and exit are seen apart. None of these runs global hooks.
void dispatch_own_hooks(Frame& frame);
void dispatch_entry(Frame& frame);
void dispatch_exit(Frame& frame);
void dispatch_failure(Frame& frame);

// The kinds of hook that the module has, own or global, that are not paused.
unsigned active_kinds(const Module* module, bool with_global);

// While it lives, the next interception of `module` on this thread lets the call through.
class Reentry {
 public:
  explicit Reentry(const Module& module, uint64_t arguments = 0);
  ~Reentry();
  Reentry(const Reentry&) = delete;
  Reentry& operator=(const Reentry&) = delete;

  // True once, for the call that a Reentry announced.
  static bool claim(const Module& module);
  // After a claim: throws unless the hook point lists the arguments that the Reentry announced.
  static void check_arguments(const Module& module, uint64_t arguments);
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_INTERCEPT_DISPATCH_H_
