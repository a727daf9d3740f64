#include "torchtap/hooks/intercept/dispatch.h"

#include <cstring>
#include <exception>
#include <optional>
#include <utility>

#include <ATen/SequenceNumber.h>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "torchtap/base/libtorch/version_counter.h"
#include "torchtap/base/reclaim.h"
#include "torchtap/hooks/call.h"
#include "torchtap/hooks/gradients/backward.h"
#include "torchtap/hooks/intercept/announcer.h"
#include "torchtap/hooks/intercept/operator_scope.h"
#include "torchtap/hooks/intercept/second_run.h"
#include "torchtap/hooks/intercept/table.h"
#include "torchtap/tree/hookable.h"

namespace torchtap::internal {
namespace {

constinit thread_local const Module* reentering = nullptr;
constinit thread_local uint64_t reentering_with = 0;

// The innermost frame of a module whose `forward` is running.
constinit thread_local const Frame* running = nullptr;

// The global hooks and a module's own, as they stood when its call began.
class ModuleHooks {
 public:
  ModuleHooks(const Module& module, bool with_global)
      : lists_{with_global ? global_hooks.load() : nullptr, find_hooks(&module)} {}

  unsigned kinds() const {
    return (lists_[0] == nullptr ? 0 : lists_[0]->kinds) |
           (lists_[1] == nullptr ? 0 : lists_[1]->kinds);
  }

  // Hook number `index` of a kind, global ones first, or null past the last.
  const std::shared_ptr<Hook>* find(HookKind kind, size_t index) const {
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
    for (const HookList* list : lists_) {
      if (list == nullptr) continue;
      for (const auto& hook : (*list)[kind]) action(hook);
    }
  }

  void invoke(Frame& frame) const {
    const absl::Cleanup leave = [outer = std::exchange(running, &frame)] { running = outer; };
    if ((kinds() & bit(HookKind::kOperator)) == 0) return frame.invoke();
    invoke_with_operator_hooks(frame);
  }

 private:
  [[gnu::noinline]] void invoke_with_operator_hooks(Frame& frame) const {
    OperatorScope scope(frame.module, (*lists_[1])[HookKind::kOperator]);
    if (!scope.empty()) scope.open();
    frame.invoke();
  }

  ReadScope scope_;
  const std::array<const HookList*, 2> lists_;
};

// The same for one call of an operator.
class ChosenHooks {
 public:
  explicit ChosenHooks(absl::Span<const std::shared_ptr<Hook>* const> hooks) : hooks_(hooks) {}

  unsigned kinds() const {
    unsigned kinds = 0;
    for (const auto* hook : hooks_) kinds |= bit((*hook)->kind);
    return kinds;
  }

  const std::shared_ptr<Hook>* find(HookKind kind, size_t index) const {
    for (const auto* hook : hooks_) {
      if ((*hook)->kind == kind && index-- == 0) return hook;
    }
    return nullptr;
  }

  template <typename Action>
  void each(HookKind kind, Action action) const {
    for (const auto* hook : hooks_) {
      if ((*hook)->kind == kind) action(*hook);
    }
  }

  static void invoke(Frame& frame) { frame.invoke(); }

 private:
  absl::Span<const std::shared_ptr<Hook>* const> hooks_;
};

// See Note [Hooks in a second run].
[[gnu::noinline]] void fire_in_recomputed_call(Frame& frame, Hook& hook) {
  if (RecomputedRun::is_in_second() && !hook.has_changed_a_tensor) return;
  const auto versions = [&] {
    int64_t sum = 0;
    for (const TensorRefs& tensors : {frame.inputs(), frame.outputs()}) {
      for (const at::Tensor* tensor : tensors) sum += version_of(*tensor);
    }
    return sum;
  };
  const int64_t before = versions();
  const SavingWith keeping(nullptr);
  Call call(frame, hook, nullptr);
  hook.forward(call);
  if (versions() != before) hook.has_changed_a_tensor = true;
}

template <typename Source>
class Dispatcher {
 public:
  template <typename... Args>
  explicit Dispatcher(Frame& frame, const Args&... args)
      : frame_(frame), hooks_(args...), kinds_(hooks_.kinds()) {}

  void run() {
    // Knowing the kinds, the compiler leaves out all that this most common case does not need.
    if (kinds_ != bit(HookKind::kForward)) return run_any();
    run_hooked();
  }

  [[gnu::noinline, gnu::flatten]] void run_any() {
    if (kinds_ == 0) {
      invoke();
    } else if (has(HookKind::kPreparing) || has(HookKind::kOutermost)) {
      run_around(HookKind::kPreparing, 0, [this] {
        is_recomputed_ = RecomputedRun::is_under_way();  // That may have begun with this call.
        run_around(HookKind::kOutermost, 0, [this] { run_hooked(); });
      });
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

  const std::shared_ptr<Hook>* find(HookKind kind, size_t index) const {
    return has(kind) ? hooks_.find(kind, index) : nullptr;
  }

  template <typename Action>
  void each(HookKind kind, Action action) const {
    if (has(kind)) hooks_.each(kind, action);
  }

  void invoke() {
    const VisibleInterceptors shown(hidden_.before);
    hooks_.invoke(frame_);
  }

  void fire(Hook& hook) {
    if (!hook.active()) return;
    if (is_recomputed_) [[unlikely]]
      return fire_in_recomputed_call(frame_, hook);
    Call call(frame_, hook, nullptr);
    hook.forward(call);
  }

  [[gnu::noinline]] void start_backward() {
    if (RecomputedRun::is_in_second()) return;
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
                   [this] { run_around(HookKind::kInnermost, 0, [this] { invoke(); }); });
      } else {
        invoke();
      }
      exit();
    });
  }

  [[gnu::noinline]] void run_around(HookKind kind, size_t index, absl::FunctionRef<void()> inside) {
    const std::shared_ptr<Hook>* hook = find(kind, index);
    const bool skips_readers = kind == HookKind::kAround && RecomputedRun::is_in_second();
    while (hook != nullptr && (!(*hook)->active() || (skips_readers && (*hook)->read_only)))
      hook = find(kind, ++index);
    if (hook == nullptr) {
      inside();
      return;
    }
    std::optional<SavingWith> keeping;
    if (is_recomputed_ && kind == HookKind::kAround) keeping.emplace(nullptr);
    const auto rest = [&] {
      std::optional<SavingWith> as_before;
      if (keeping) as_before.emplace(keeping->before);
      run_around(kind, index + 1, inside);
    };
    const absl::FunctionRef<void()> proceed = rest;
    Call call(frame_, **hook, &proceed);
    (*hook)->forward(call);
    TORCH_CHECK(call.has_output(), "An around hook on ",
                describe(type_of(frame_.module), call.path()),
                " returned without a result. Call proceed(), set_output() or set_result().");
  }

  Frame& frame_;
  const Source hooks_;
  const unsigned kinds_;
  const VisibleInterceptors hidden_{nullptr};
  bool is_recomputed_ = RecomputedRun::is_under_way();
  size_t forward_hooks_run_ = 0;
};

using ForModule = Dispatcher<ModuleHooks>;

}  // namespace

[[gnu::flatten]] void dispatch(Frame& frame) {
  Announcer::announce(frame.module);
  ForModule(frame, frame.module, true).run();
}

void dispatch_own_hooks(Frame& frame) { ForModule(frame, frame.module, false).run(); }
void dispatch_failure(Frame& frame) { ForModule(frame, frame.module, true).fail(); }

void dispatch_entry(Frame& frame) {
  ForModule dispatcher(frame, frame.module, true);
  dispatcher.or_fail([&] { dispatcher.enter(); });
}

void dispatch_exit(Frame& frame) {
  ForModule dispatcher(frame, frame.module, true);
  dispatcher.or_fail([&] { dispatcher.exit(); });
}

void dispatch_chosen(Frame& frame, absl::Span<const std::shared_ptr<Hook>* const> hooks) {
  Dispatcher<ChosenHooks>(frame, hooks).run();
}

const Module* running_module() { return running == nullptr ? nullptr : &running->module; }

// An heir may have further methods, and a `forward` that one of those calls is part of its call.
bool runs_inherited_forward(const Module& module, const std::type_info& declaring) {
  return running_module() != &module && inherits_forward(module, declaring);
}

bool begins_call(const Module& module, const std::type_info& declaring, const char* signature) {
  if (Reentry::claim(module)) return false;
  if (running_module() == &module) {
    const char* outer = running->method.signature;
    return outer != nullptr && std::strcmp(outer, signature) == 0;  // It calls itself.
  }
  return type_of(module) == declaring || is_registered(module);
}

unsigned active_kinds(const Module* module) {
  const ReadScope scope;
  unsigned kinds = 0;
  for (const HookList* list : {global_hooks.load(), find_hooks(module)}) {
    if (list == nullptr) continue;
    for (const Hooks& hooks : list->by_kind) {
      for (const auto& hook : hooks) kinds |= hook->active() ? bit(hook->place()) : 0;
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
