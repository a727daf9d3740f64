#include "torchtap/hooks/intercept/dispatch.h"

#include <exception>

#include <ATen/SequenceNumber.h>

#include "torchtap/base/reclaim.h"
#include "torchtap/hooks/call.h"
#include "torchtap/hooks/gradients/backward.h"
#include "torchtap/hooks/intercept/table.h"

namespace torchtap::internal {
namespace {

constinit thread_local const Module* reentering = nullptr;
constinit thread_local uint64_t reentering_with = 0;

// The hooks of one call, as they stood when it began.
class Dispatcher {
 public:
  Dispatcher(Frame& frame, bool with_global)
      : frame_(frame),
        lists_{with_global ? global_hooks.load() : nullptr, find_hooks(&frame.module)} {
    for (const HookList* list : lists_) kinds_ |= list == nullptr ? 0 : list->kinds;
  }

  void run() {
    if (kinds_ == 0) {
      frame_.invoke();
    } else if (has(HookKind::kPreparing) || has(HookKind::kOutermost)) {
      run_around(HookKind::kPreparing, 0,
                 [this] { run_around(HookKind::kOutermost, 0, [this] { run_hooked(); }); });
    } else {
      run_hooked();
    }
  }

  void enter() {
    each(HookKind::kForwardPre, [this](const auto& hook) { fire(*hook); });
    if (has(HookKind::kBackwardPre) || has(HookKind::kBackward)) start_backward();
    frame_.first_node = at::sequence_number::peek();
  }

  void exit() {
    each(HookKind::kForward, [this](const auto& hook) {
      ++forward_hooks_run_;
      fire(*hook);
    });
    if (frame_.backward) tap_outputs(frame_);
  }

  // The first error is the one that the caller must see, so later ones become warnings.
  [[gnu::noinline]] void fail() {
    while (const auto* hook = find(HookKind::kForward, forward_hooks_run_++)) {
      if (!(*hook)->always_call) continue;
      try {
        fire(**hook);
      } catch (const std::exception& error) {
        TORCH_WARN("An always_call hook threw while another error was under way: ", error.what());
      }
    }
  }

  template <typename Action>
  void or_fail(Action action) {
    try {
      action();
    } catch (...) {
      fail();
      throw;
    }
  }

 private:
  bool has(HookKind kind) const { return (kinds_ & bit(kind)) != 0; }

  // Hook number `index` of a kind, global ones first, or null past the last.
  const std::shared_ptr<Hook>* find(HookKind kind, size_t index) const {
    if (!has(kind)) return nullptr;
    for (const HookList* list : lists_) {
      if (list == nullptr) continue;
      const Hooks& hooks = (*list)[kind];
      if (index < hooks.size()) return &hooks[index];
      index -= hooks.size();
    }
    return nullptr;
  }

  template <typename Action>
  void each(HookKind kind, Action action) const {
    if (!has(kind)) return;
    for (const HookList* list : lists_) {
      if (list == nullptr) continue;
      for (const auto& hook : (*list)[kind]) action(hook);
    }
  }

  void fire(Hook& hook) {
    if (!hook.active()) return;
    Call call(frame_, hook, nullptr);
    hook.forward(call);
  }

  [[gnu::noinline]] void start_backward() {
    BackwardHooks hooks;
    for (const HookKind kind : {HookKind::kBackwardPre, HookKind::kBackward}) {
      each(kind, [&](const auto& hook) {
        if (hook->active()) hooks.push_back(&hook);
      });
    }
    tap_inputs(frame_, hooks);
  }

  void run_hooked() {
    or_fail([this] {
      enter();
      if (has(HookKind::kAround) || has(HookKind::kInnermost)) {
        run_around(HookKind::kAround, 0,
                   [this] { run_around(HookKind::kInnermost, 0, [this] { frame_.invoke(); }); });
      } else {
        frame_.invoke();
      }
      exit();
    });
  }

  [[gnu::noinline]] void run_around(HookKind kind, size_t index, absl::FunctionRef<void()> inside) {
    const std::shared_ptr<Hook>* hook = find(kind, index);
    while (hook != nullptr && !(*hook)->active()) hook = find(kind, ++index);
    if (hook == nullptr) {
      inside();
      return;
    }
    const auto rest = [&] { run_around(kind, index + 1, inside); };
    const absl::FunctionRef<void()> proceed = rest;
    Call call(frame_, **hook, &proceed);
    (*hook)->forward(call);
    TORCH_CHECK(call.has_output(), "An around hook on ",
                describe(type_of(frame_.module), call.path()),
                " returned without a result. Call proceed(), set_output() or set_result().");
  }

  ReadScope scope_;
  Frame& frame_;
  const std::array<const HookList*, 2> lists_;
  unsigned kinds_ = 0;
  size_t forward_hooks_run_ = 0;
};

}  // namespace

[[gnu::flatten]] void dispatch(Frame& frame) { Dispatcher(frame, true).run(); }
void dispatch_own_hooks(Frame& frame) { Dispatcher(frame, false).run(); }
void dispatch_failure(Frame& frame) { Dispatcher(frame, false).fail(); }

void dispatch_entry(Frame& frame) {
  Dispatcher dispatcher(frame, false);
  dispatcher.or_fail([&] { dispatcher.enter(); });
}

void dispatch_exit(Frame& frame) {
  Dispatcher dispatcher(frame, false);
  dispatcher.or_fail([&] { dispatcher.exit(); });
}

unsigned active_kinds(const Module* module, bool with_global) {
  const ReadScope scope;
  unsigned kinds = 0;
  for (const HookList* list : {with_global ? global_hooks.load() : nullptr, find_hooks(module)}) {
    if (list == nullptr) continue;
    for (const Hooks& hooks : list->by_kind) {
      for (const auto& hook : hooks) kinds |= hook->active() ? bit(hook->kind) : 0;
    }
  }
  return kinds;
}

Reentry::Reentry(const Module& module, uint64_t arguments) {
  reentering = &module;
  reentering_with = arguments;
}

Reentry::~Reentry() { reentering = nullptr; }

bool Reentry::claim(const Module& module) {
  if (reentering != &module) return false;
  reentering = nullptr;
  return true;
}

void Reentry::check_arguments(const Module& module, uint64_t arguments) {
  TORCH_CHECK(arguments == reentering_with, "TORCHTAP_HOOK_POINT in ", class_name(type_of(module)),
              " would call forward with other arguments than it was given. List every parameter of "
              "forward, in order.");
}

}  // namespace torchtap::internal
