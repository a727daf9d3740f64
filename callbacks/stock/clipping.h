// Limits the gradients that a step uses, as PyTorch's clip_grad_norm_ and clip_grad_value_ do.
//
//   callbacks.add<tt::ClipGradientNorm>(1.0);
//
// They act on the stepping optimizer's parameters, each once, and wait for no device. The loop must
// step through `batch.step()`: they throw if the weights change before it ever has.

#ifndef TORCHTAP_CALLBACKS_STOCK_CLIPPING_H_
#define TORCHTAP_CALLBACKS_STOCK_CLIPPING_H_

#include <vector>

#include <ATen/core/Tensor.h>

#include "torchtap/callbacks/callback.h"

namespace torchtap {
namespace internal {

class Clipping : public Callback {
 public:
  // After those that look at the gradients.
  int order() const override { return 10; }
  void start_batch(Context& context) override;
  void end_batch(Context& context) override;
  void before_step(Context& context) override;

 private:
  // For a sparse gradient, its values.
  virtual void clip(const std::vector<at::Tensor>& gradients) = 0;

  at::Tensor sums_;  // Of the parameters before the batch, until a step has been seen.
};

}  // namespace internal

class ClipGradientNorm : public internal::Clipping {
 public:
  // Scales the gradients so that their joint `p`-norm is at most `limit`.
  explicit ClipGradientNorm(double limit, double p = 2);

 private:
  void clip(const std::vector<at::Tensor>& gradients) override;

  double limit_, p_;
};

class ClipGradientValue : public internal::Clipping {
 public:
  // Keeps each element between `-limit` and `limit`.
  explicit ClipGradientValue(double limit);

 private:
  void clip(const std::vector<at::Tensor>& gradients) override;

  double limit_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_STOCK_CLIPPING_H_
