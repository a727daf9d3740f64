#include "torchtap/hooks/model_hook.h"

#include <utility>

#include "torchtap/base/messages.h"
#include "torchtap/hooks/intercept/table.h"
#include "torchtap/hooks/register.h"

namespace torchtap {

using internal::class_name;
using internal::type_of;

HookRegistry& HookRegistry::of(torch::nn::Module& module) {
  return internal::companion<HookRegistry>(module, module);
}

void HookRegistry::add(const std::string& name, std::shared_ptr<ModelHook> hook) {
  const std::scoped_lock lock(mutex_);
  TORCH_CHECK(!name.empty() && hook, "A ModelHook needs a name, and must not be null.");
  TORCH_CHECK(!entries_.contains(name), class_name(type_of(module_)), " already has a hook named '",
              name, "'. Remove it first, or choose another name.");
  const auto around = internal::make_hook<internal::HookKind::kAround>(
      [hook](Call& call) {
        hook->pre_forward(call);
        hook->forward(call);
        hook->post_forward(call);
      },
      {});
  around->name = name;
  around->blocked = 1;  // Attached first, to be refused first, but paused until it is initialized.
  HookHandle handle = internal::attach(&module_, around);
  hook->initialize(module_);
  handle.resume();
  entries_[name] = {std::move(hook), std::move(handle)};
}

std::shared_ptr<ModelHook> HookRegistry::get(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : found->second.hook;
}

void HookRegistry::check_has(const std::string& name) const {
  TORCH_CHECK(entries_.contains(name), class_name(type_of(module_)), " has no hook named '", name,
              "'. ", internal::nearest_names(name, names()));
}

void HookRegistry::remove(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  check_has(name);
  const std::shared_ptr<ModelHook> hook = get(name);
  entries_.erase(name);
  hook->teardown(module_);
}

std::vector<std::string> HookRegistry::names() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

void HookRegistry::reset(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  check_has(name);
  get(name)->reset_state();
}

void HookRegistry::reset_all() {
  for (const std::string& name : names()) {
    if (const auto hook = get(name)) hook->reset_state();
  }
}

}  // namespace torchtap
