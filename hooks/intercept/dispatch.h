// The one dispatcher behind every way of intercepting `forward`.

#ifndef TORCHTAP_HOOKS_INTERCEPT_DISPATCH_H_
#define TORCHTAP_HOOKS_INTERCEPT_DISPATCH_H_

#include <cstdint>
#include <memory>
#include <type_traits>
#include <typeinfo>

#include "absl/types/span.h"
#include "torchtap/hooks/intercept/frame.h"
#include "torchtap/hooks/intercept/hook.h"

namespace torchtap::internal {

// Runs the global hooks, the module's hooks and `forward`. Leaves a result in the frame, or throws.
void dispatch(Frame& frame);

template <typename Result, typename... Args>
[[gnu::always_inline]] inline Result dispatch_typed(
    Module& module, std::type_identity_t<Forward<Result, Args...>> forward, Args&... args) {
  TypedFrame<Result, Args...> frame(module, forward, args...);
  dispatch(frame);
  return frame.take_result();
}

// For a `Function` without captures, which takes the module by its own type and the arguments.
template <typename Result, typename Self, typename Function, typename... Args>
Result dispatch_with(Self& module, Function /*function*/, Args&... args) {
  const auto call = [](void* self, Args&... current) -> Result {
    return Function()(*static_cast<Self*>(self), current...);
  };
  return dispatch_typed<Result>(module, {call, &module}, args...);
}

// As `dispatch`, without the global hooks.
void dispatch_own_hooks(Frame& frame);

// For a Sequential, whose entry and exit are seen apart.
void dispatch_entry(Frame& frame);
void dispatch_exit(Frame& frame);
void dispatch_failure(Frame& frame);

// Whether calling the module enters the `forward` that the class `declaring` defines.
bool runs_inherited_forward(const Module& module, const std::type_info& declaring);
inline bool runs_forward_of(const Module& module, const std::type_info& declaring) {
  return type_of(module) == declaring || runs_inherited_forward(module, declaring);
}

// For an operator: runs these hooks alone.
void dispatch_chosen(Frame& frame, absl::Span<const std::shared_ptr<Hook>* const> hooks);

// The module of the innermost dispatched call on this thread, or null.
const Module* running_module();

// Whether an instrumented method of the class `declaring` starts a call of the module. If not, the
// dispatcher is running it, or it is part of a call that is under way.
bool begins_call(const Module& module, const std::type_info& declaring, const char* signature);

// The kinds of hook that the module has, own or global, that are not paused.
unsigned active_kinds(const Module* module);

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
