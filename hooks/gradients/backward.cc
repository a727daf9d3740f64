#include "torchtap/hooks/gradients/backward.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include <c10/core/GradMode.h>

#include "torchtap/hooks/call.h"
#include "torchtap/hooks/gradients/gradient_tap.h"

namespace torchtap::internal {
namespace {

using Gradients = c10::SmallVector<at::Tensor, 2>;

// Which of a call's inputs or outputs have a gradient.
struct Positions {
  explicit Positions(const TensorRefs& tensors = {}) : total(tensors.size()) {
    for (size_t i = 0; i < total; ++i) {
      if (needs_gradient(*tensors[i])) tapped.push_back(i);
    }
  }

  Gradients spread(absl::Span<at::Tensor> grads) const {
    Gradients all(total);
    for (size_t i = 0; i < grads.size(); ++i) all[tapped[i]] = grads[i];
    return all;
  }

  void gather(const Gradients& all, absl::Span<at::Tensor> grads) const {
    for (size_t i = 0; i < grads.size(); ++i) grads[i] = all[tapped[i]];
  }

  size_t total;
  c10::SmallVector<size_t, 2> tapped;
};

}  // namespace

// The backward half of one call. The graph owns it, and it owns no part of the graph, no hook and
// no module.
class BackwardRecord {
 public:
  BackwardRecord(Module& module, const BackwardHooks& hooks)
      : module_(&module),
        type_(type_of(module)),
        owner_(owner_of(module)),
        owned_(!owner_.expired()) {
    for (const auto* hook : hooks) {
      hooks_.emplace_back(*hook);
      wants_inputs |= (*hook)->kind == HookKind::kBackward;
    }
  }

  void on_grad_outputs(absl::Span<at::Tensor> grads) {
    Gradients grad_outputs = outputs.spread(grads);
    fire(HookKind::kBackwardPre, {}, absl::MakeSpan(grad_outputs));
    outputs.gather(grad_outputs, grads);
    if (!wants_inputs) return;
    if (input_tap.will_run()) {
      const std::scoped_lock lock(mutex_);
      waiting_.emplace_back(current_backward_pass(), std::move(grad_outputs));
    } else {
      Gradients none(inputs.total);
      fire(HookKind::kBackward, absl::MakeSpan(none), absl::MakeSpan(grad_outputs));
    }
  }

  void on_grad_inputs(absl::Span<at::Tensor> grads) {
    Gradients grad_outputs = take_waiting();
    // A second-order pass can reach the inputs without passing the outputs.
    if (grad_outputs.empty()) return;
    Gradients grad_inputs = inputs.spread(grads);
    fire(HookKind::kBackward, absl::MakeSpan(grad_inputs), absl::MakeSpan(grad_outputs));
    inputs.gather(grad_inputs, grads);
  }

  bool wants_inputs = false;
  Positions inputs;
  Positions outputs;
  GradientTap input_tap;

 private:
  Gradients take_waiting() {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(waiting_, current_backward_pass(), &Waiting::first);
    if (found == waiting_.end()) return {};
    Gradients grads = std::move(found->second);
    waiting_.erase(found);
    return grads;
  }

  void fire(HookKind kind, absl::Span<at::Tensor> grad_inputs,
            absl::Span<at::Tensor> grad_outputs) const {
    for (const auto& weak : hooks_) {
      const std::shared_ptr<Hook> hook = weak.lock();
      if (!hook || hook->kind != kind || !hook->active()) continue;
      const std::shared_ptr<Module> alive = owner_.lock();
      BackwardCall call(owned_ ? alive.get() : module_, type_, *hook, grad_inputs, grad_outputs);
      hook->backward(call);
    }
  }

  using Waiting = std::pair<int, Gradients>;

  Module* module_;
  const std::type_info& type_;
  std::weak_ptr<Module> owner_;
  bool owned_;
  c10::SmallVector<std::weak_ptr<Hook>, 2> hooks_;
  std::mutex mutex_;
  // The grad_outputs of each backward pass that is between this call's outputs and its inputs.
  c10::SmallVector<Waiting, 1> waiting_;
};

void tap_inputs(Frame& frame, const BackwardHooks& hooks) {
  if (hooks.empty() || !c10::GradMode::is_enabled()) return;
  const auto& record = frame.backward = std::make_shared<BackwardRecord>(frame.module, hooks);
  if (!record->wants_inputs) return;
  record->inputs = Positions(frame.inputs());
  // Autograd usually reaches the last argument first. Handing the gradients on in that order keeps
  // their sum bit for bit when one tensor is passed several times, as in self-attention.
  std::ranges::reverse(record->inputs.tapped);
  TensorRefs tensors;
  for (const size_t index : record->inputs.tapped) {
    tensors.push_back(frame.writable_input(index));
    TORCH_CHECK(tensors.back() != nullptr, "A backward hook on ", class_name(type_of(frame.module)),
                " cannot follow input ", index,
                ": it lies in a const argument that cannot be copied. Pass that one by value.");
  }
  if (tensors.empty()) return;
  record->input_tap = join_gradients(
      tensors, [record](absl::Span<at::Tensor> grads) { record->on_grad_inputs(grads); });
}

void tap_outputs(Frame& frame) {
  std::shared_ptr<BackwardRecord> record = std::move(frame.backward);
  const TensorRefs outputs = frame.outputs();
  record->outputs = Positions(outputs);
  TensorRefs tensors;
  for (const size_t index : record->outputs.tapped) tensors.push_back(outputs[index]);
  if (tensors.empty()) return;
  tap_gradients(tensors, frame.first_node, [record = std::move(record)](absl::Span<at::Tensor> g) {
    record->on_grad_outputs(g);
  });
}

}  // namespace torchtap::internal
