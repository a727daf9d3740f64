// Named, stateful hooks.
//
//   struct Counter : tt::ModelHook {
//     void pre_forward(tt::Call&) override { ++calls; }
//     void reset_state() override { calls = 0; }
//     int calls = 0;
//   };
//   tt::HookRegistry& registry = tt::HookRegistry::of(*net->fc);
//   registry.add("counter", std::make_shared<Counter>());
//
// They nest like an onion in name order. For hooks "a" and "b", one call runs
//   a.pre_forward, a.forward( b.pre_forward, b.forward( the module ), b.post_forward ),
//   a.post_forward.

#ifndef TORCHTAP_HOOKS_MODEL_HOOK_H_
#define TORCHTAP_HOOKS_MODEL_HOOK_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "torchtap/hooks/call.h"
#include "torchtap/hooks/hook_handle.h"

namespace torchtap {

class ModelHook {
 public:
  virtual ~ModelHook() = default;

  // When it is added. If this throws, the hook is not added.
  virtual void initialize(torch::nn::Module& /*module*/) {}
  virtual void pre_forward(Call& /*call*/) {}
  // Override to replace the whole of `forward`: set the output, or proceed.
  virtual void forward(Call& call) { call.proceed(); }
  virtual void post_forward(Call& /*call*/) {}
  virtual void reset_state() {}
  // When it is removed. Not when the module dies first.
  virtual void teardown(torch::nn::Module& /*module*/) {}
};

// The named hooks of one module. Thread-safe.
class HookRegistry {
 public:
  // The module's registry, made on first use and valid while the module lives.
  static HookRegistry& of(torch::nn::Module& module);

  // For `of`.
  explicit HookRegistry(torch::nn::Module& module) : module_(module) {}

  // Throws if the name is empty or taken, or if the module cannot be hooked.
  void add(const std::string& name, std::shared_ptr<ModelHook> hook);
  // Null if there is none of that name.
  std::shared_ptr<ModelHook> get(const std::string& name) const;
  // Throws if there is none of that name.
  void remove(const std::string& name);
  std::vector<std::string> names() const;

  // Calls `reset_state` on one hook, or on all.
  void reset(const std::string& name);
  void reset_all();

 private:
  struct Entry {
    std::shared_ptr<ModelHook> hook;
    HookHandle handle;
  };
  void check_has(const std::string& name) const;

  torch::nn::Module& module_;
  mutable std::recursive_mutex mutex_;  // A hook's own methods may use the registry.
  std::map<std::string, Entry> entries_;
};

}  // namespace torchtap

#endif  // TORCHTAP_HOOKS_MODEL_HOOK_H_
