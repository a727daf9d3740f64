// Makes a scripted or traced TorchScript model a torch::nn::Module, which everything in torchtap
// takes.
//
//   auto net = tt::from_script(torch::jit::load("net.pt"));
//   auto hook = tt::register_forward_hook(tt::select(*net, "Conv2d"), ...);
//   c10::IValue y = net->forward({x});

#ifndef TORCHTAP_MODULES_PYTHON_SCRIPTED_H_
#define TORCHTAP_MODULES_PYTHON_SCRIPTED_H_

#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/nn/module.h>

namespace torchtap {
namespace internal {
class ScriptProgram;
}  // namespace internal

// It has the paths, class names and tensors of the script module, which it shares and leaves as it
// is. Hooks fire for calls through this class, and not for those of the script module itself.
class ScriptedImpl final : public torch::nn::Module {
 public:
  // Use `from_script`.
  ScriptedImpl(const torch::jit::Module& script, std::shared_ptr<internal::ScriptProgram> program);

  c10::IValue forward(std::vector<c10::IValue> inputs, const torch::jit::Kwargs& keywords = {});
  // Another exported method. Hooks fire for the modules that it calls.
  c10::IValue run_method(const std::string& name, std::vector<c10::IValue> inputs,
                         const torch::jit::Kwargs& keywords = {});

  void train(bool on = true) override;

  const torch::jit::Module& script() const { return script_; }

 private:
  friend class internal::ScriptProgram;

  torch::jit::Module script_;
  std::shared_ptr<internal::ScriptProgram> program_;
  const std::type_info* type_ = &typeid(ScriptedImpl);
};
TORCH_MODULE(Scripted);

// Throws for a frozen model.
Scripted from_script(const torch::jit::Module& script);

}  // namespace torchtap

#endif  // TORCHTAP_MODULES_PYTHON_SCRIPTED_H_
