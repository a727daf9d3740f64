// What real programs do around a model.

#ifndef TORCHTAP_TESTS_REAL_PROGRAMS_HABITS_H_
#define TORCHTAP_TESTS_REAL_PROGRAMS_HABITS_H_

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/support.h"

namespace torchtap {

using Tensors = std::vector<Tensor>;

struct Lambda : nn::Module {
  explicit Lambda(std::function<Tensors(Tensors)> body) : body(std::move(body)) {}
  Tensors forward(Tensors inputs) {
    TORCHTAP_HOOK_POINT(inputs);
    return body(std::move(inputs));
  }
  std::function<Tensors(Tensors)> body;
};

// Runs `segment` without gradients, and again in backward.
struct Checkpoint : torch::autograd::Function<Checkpoint> {
  using Segment = std::function<Tensor(const Tensor&)>;
  struct Held : torch::CustomClassHolder {
    explicit Held(Segment segment) : segment(std::move(segment)) {}
    Segment segment;
  };

  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x,
                        const Segment& segment) {
    context->save_for_backward({x});
    context->saved_data["segment"] = c10::IValue::make_capsule(c10::make_intrusive<Held>(segment));
    return segment(x);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grads) {
    const Tensor x = context->get_saved_variables()[0].detach().requires_grad_();
    const torch::AutoGradMode with_gradients(true);
    const Tensor y = static_cast<Held&>(*context->saved_data["segment"].toCapsule()).segment(x);
    y.backward(grads[0].to(y.dtype()));
    return {x.grad(), Tensor()};
  }
};

inline Tensor checkpoint(const Tensor& x, const Checkpoint::Segment& segment) {
  return Checkpoint::apply(x, segment);
}

// Without oneDNN, whose LSTM refuses bfloat16 on a processor that has only AVX2.
struct Autocast {
  explicit Autocast(bool on = true) {
    at::autocast::set_autocast_enabled(at::kCPU, on);
    at::globalContext().setUserEnabledMkldnn(!on);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::set_autocast_enabled(at::kCPU, false);
    at::autocast::clear_cache();
    at::globalContext().setUserEnabledMkldnn(true);
  }
};

// Collects LibTorch's warnings on this thread.
struct Warnings : c10::WarningHandler {
  void process(const c10::Warning& warning) override { text += warning.msg(); }
  std::string text;
  c10::WarningUtils::WarningHandlerGuard guard{this};
};

inline Tensor variable(std::initializer_list<float> values) {
  return floats(values).requires_grad_();
}

}  // namespace torchtap

#endif  // TORCHTAP_TESTS_REAL_PROGRAMS_HABITS_H_
