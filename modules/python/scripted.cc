#include "torchtap/modules/python/scripted.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "torchtap/modules/python/internal/script_program.h"

namespace torchtap {

ScriptedImpl::ScriptedImpl(const torch::jit::Module& script,
                           std::shared_ptr<internal::ScriptProgram> program)
    : Module(script.type()->name().value_or(c10::QualifiedName("Module")).name()),
      script_(script),
      program_(std::move(program)) {}

c10::IValue ScriptedImpl::forward(std::vector<c10::IValue> inputs,
                                  const torch::jit::Kwargs& keywords) {
  return run_method("forward", std::move(inputs), keywords);
}

c10::IValue ScriptedImpl::run_method(const std::string& name, std::vector<c10::IValue> inputs,
                                     const torch::jit::Kwargs& keywords) {
  const auto method = script_.find_method(name);
  const auto name_of = [](std::string* out, const torch::jit::Method& each) {
    *out += each.name();
  };
  TORCH_CHECK(method, this->name(), " has no method '", name,
              "'. It has: ", absl::StrJoin(script_.get_methods(), ", ", name_of), ".");
  inputs.insert(inputs.begin(), script_._ivalue());
  method->function().getSchema().checkAndNormalizeInputs(inputs, keywords);
  program_->call(name, inputs, inputs.size() - 1, name == "forward");
  return std::move(inputs.back());
}

void ScriptedImpl::train(bool on) {
  if (script_.hasattr("training")) script_.setattr("training", on);
  Module::train(on);
}

Scripted from_script(const torch::jit::Module& script) {
  TORCH_CHECK(script.hasattr("training"),
              "This TorchScript model is frozen: its submodules and weights are inlined into one "
              "graph, so there is nothing left to hook or select. Save it without torch.jit.freeze "
              "or optimize_for_inference.");
  return {std::make_shared<internal::ScriptProgram>()->build(script)};
}

}  // namespace torchtap
