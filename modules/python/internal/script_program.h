// Runs the methods of a TorchScript model, with each call of a module going through the dispatcher.
//
// Each method's graph is copied, and in the copy a call of a module's method becomes a call of a
// function of ours. That finds the module's mirror by the object, so instances of one class share
// the code and keep their hooks apart. The copies go straight to TorchScript's interpreter. They
// meet no optimizer, so a model runs the same operators on every call, with hooks and without, and
// it does not matter what the executor has made of the original.

#ifndef TORCHTAP_MODULES_PYTHON_INTERNAL_SCRIPT_PROGRAM_H_
#define TORCHTAP_MODULES_PYTHON_INTERNAL_SCRIPT_PROGRAM_H_

#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include <ATen/core/builtin_function.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include "torchtap/modules/python/scripted.h"

namespace torchtap::internal {

// Thread-safe once it is built.
class ScriptProgram : public std::enable_shared_from_this<ScriptProgram> {
 public:
  std::shared_ptr<ScriptedImpl> build(const torch::jit::Module& root);

  // The stack ends in the module and all `count` arguments, which give way to the result.
  void call(const std::string& method, torch::jit::Stack& stack, size_t count, bool may_dispatch);

 private:
  struct Compiled {
    torch::jit::Code code;
    bool sets_attributes;
  };

  std::shared_ptr<ScriptedImpl> mirror(const torch::jit::Module& script, bool is_root);
  void survey(torch::jit::Function& method);
  const Compiled& compile(torch::jit::Function& method);
  void replace(torch::jit::Node& node, c10::ArrayRef<torch::jit::Value*> inputs,
               std::function<void(torch::jit::Stack&)> function);
  void run(torch::jit::Function& method, ScriptedImpl* module, torch::jit::Stack& stack);
  std::shared_ptr<ScriptedImpl> mirror_of(const c10::IValue& object) const;

  std::unordered_map<const c10::ivalue::Object*, std::weak_ptr<ScriptedImpl>> mirrors_;
  std::unordered_set<const torch::jit::Function*> surveyed_;
  std::unordered_set<const c10::Type*> called_;  // The classes whose `forward` something calls.
  bool calls_interfaces_ = false;

  std::mutex mutex_;
  std::deque<torch::jit::BuiltinOpFunction> functions_;
  std::unordered_map<const torch::jit::Function*, Compiled> compiled_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_MODULES_PYTHON_INTERNAL_SCRIPT_PROGRAM_H_
