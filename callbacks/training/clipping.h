// Limits the gradients that a step uses, as PyTorch's clip_grad_norm_ and clip_grad_value_ do.
//
//   callbacks.add<tt::ClipGradientNorm>(1.0);
//
// They act on the stepping optimizer's parameters, each once, and wait for no device. An optimizer
// class of your own must step through `batch.step()`, or they throw.

#ifndef TORCHTAP_CALLBACKS_TRAINING_CLIPPING_H_
#define TORCHTAP_CALLBACKS_TRAINING_CLIPPING_H_

#include <vector>

#include <ATen/core/Tensor.h>

#include "torchtap/callbacks/loop/callback.h"

namespace torchtap {
namespace internal {

class Clipping : public Callback {
 public:
  // After those that look at the gradients.
  int order() const override { return 10; }
  void before_step(Context& context) override;
  void after_step(Context& context) override;

 private:
  // For a sparse gradient, its values.
  virtual void clip(const std::vector<at::Tensor>& gradients, const Context& context) = 0;
};

}  // namespace internal

class ClipGradientNorm : public internal::Clipping {
 public:
  // Scales the gradients so that their joint `p`-norm is at most `limit`.
  explicit ClipGradientNorm(double limit, double p = 2);

 private:
  void clip(const std::vector<at::Tensor>& gradients, const Context& context) override;

  double limit_, p_;
};

class ClipGradientValue : public internal::Clipping {
 public:
  // Keeps each element between `-limit` and `limit`.
  explicit ClipGradientValue(double limit);

 private:
  void clip(const std::vector<at::Tensor>& gradients, const Context& context) override;

  double limit_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_TRAINING_CLIPPING_H_
