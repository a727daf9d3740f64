#include "torchtap/hooks/register.h"

#include <atomic>

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "torchtap/hooks/intercept/table.h"
#include "torchtap/tree/hookable.h"
#include "torchtap/tree/known_operators.h"

namespace torchtap {
namespace internal {
namespace {

// data_parallel runs clones, and nothing tells a clone for that from any other.
void warn_of_replicas(const Module& module) {
  static std::atomic<bool> has_warned = false;
  const TensorDict& parameters = parameters_of(module);
  if (has_warned || parameters.is_empty() || !parameters.front()->defined() ||
      parameters.front()->is_cpu())
    return;
  const c10::DeviceType type = parameters.front()->device().type();
  if (!c10::impl::hasDeviceGuardImpl(type) ||
      c10::impl::getDeviceGuardImpl(type)->deviceCount() < 2 || has_warned.exchange(true))
    return;
  TORCH_WARN(
      "This process sees several devices. Hooks do not fire on the replicas that "
      "torch::nn::parallel::data_parallel "
      "makes, since those are clones. With one process for each device they do, and merge_across "
      "joins what is recorded.");
}

HookHandle attach_all(const Hooks& hooks) {
  for (const auto& hook : hooks) {
    TORCH_CHECK(hook->forward || hook->backward, "Cannot attach an empty function as a hook.");
    TORCH_CHECK(
        !hook->always_call || hook->kind == HookKind::kForward,
        "always_call is for forward hooks only. An around hook can catch around proceed().");
    if (hook->module == nullptr) continue;
    prepare_for_hooks(*hook->module);
    warn_of_replicas(*hook->module);
  }
  HookHandle handle(hooks);
  insert_hooks(hooks);
  return handle;
}

}  // namespace

HookHandle attach(Module* module, std::shared_ptr<Hook> hook) {
  if (module != nullptr) {
    const std::string reason = why_not_hookable(*module);
    TORCH_CHECK(reason.empty(), "Cannot hook ", class_name(type_of(*module)), ": ", reason);
  }
  hook->module = module;
  return attach_all({std::move(hook)});
}

HookHandle attach(Module& module, std::string_view operators, std::shared_ptr<Hook> hook) {
  const std::vector<std::string> names = OperatorName::read_list(operators);
  for (const std::string& name : names) check_operator(name);
  hook->operators = std::make_unique<HookedOperators>(names, std::make_shared<OperatorGroup>());
  return attach(&module, std::move(hook));
}

HookHandle attach(const Selection& selection,
                  absl::FunctionRef<std::shared_ptr<Hook>(const std::string&)> make) {
  Hooks hooks;
  const Selection hookable = selection.hookable();
  const auto group = std::make_shared<OperatorGroup>();
  for (size_t i = 0; i < hookable.size(); ++i) {
    const auto& hook = hooks.emplace_back(make(hookable[i].path));
    hook->module = hookable[i].module;
    hook->path = hookable[i].path;
    if (!hookable.op(i).empty())
      hook->operators = std::make_unique<HookedOperators>(std::vector{hookable.op(i)}, group);
  }
  return attach_all(hooks);
}

}  // namespace internal

bool is_hookable(const torch::nn::Module& module) {
  return internal::why_not_hookable(module).empty();
}

}  // namespace torchtap
