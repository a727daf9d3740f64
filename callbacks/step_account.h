// The one account of a run's optimizer steps. Averaging, skipping, clipping, schedules, the
// gradient norm and checkpoints all ask it.
//
// Note [The account of a step]
// - An optimizer's *group* is the training batches that have run backward since its last step, or
//   since its gradients were cleared. They feed its next step.
// - A step touches the optimizer's parameters, each once, whether or not the model has them.
// - A batch that is cancelled after backward cannot be taken out of the sum. So it leaves no
//   gradient in any model or optimizer of the run, and every group starts afresh. One that is
//   cancelled earlier, or whose backward is vetoed, leaves the groups as they were.
// - The account knows what goes through the batch's scope. A loop that has never stepped that way
//   is taken to step once in each training batch.

#ifndef TORCHTAP_CALLBACKS_STEP_ACCOUNT_H_
#define TORCHTAP_CALLBACKS_STEP_ACCOUNT_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torchtap/callbacks/named.h"

namespace torchtap {
class State;
}  // namespace torchtap

namespace torchtap::internal {

class StepAccount {
 public:
  using Optimizer = torch::optim::Optimizer;

  // Throws if a name or an optimizer comes twice.
  StepAccount(torch::nn::Module& model, NamedOptimizers optimizers);

  torch::nn::Module& model() const { return model_; }
  const NamedOptimizers& optimizers() const { return optimizers_; }
  // Throws if it is not the run's.
  size_t index_of(const Optimizer& optimizer) const;

  // Wherever an optimizer may be null, that stands for all of them.
  //
  // Each parameter once. In a run without optimizers, the model's.
  std::vector<at::Tensor> parameters(const Optimizer* optimizer) const;
  int64_t group_size(const Optimizer* optimizer) const { return line(optimizer).group; }
  int64_t steps_taken(const Optimizer* optimizer) const {
    return sees_steps_ ? line(optimizer).steps : batches_;
  }
  bool sees_steps() const { return sees_steps_; }
  // Whether the current batch, or the latest, has stepped.
  bool has_stepped() const { return sees_steps_ ? stepped_ : !dropped_; }
  // What the gradients in `grad()` will be divided by before the step, beside the loss scale.
  int64_t divisor() const { return averages_ ? std::max<int64_t>(group_size(nullptr), 1) : 1; }

  // For the loop.
  void expect_averaged_steps() { sees_steps_ = averages_ = true; }
  void begin_batch();
  void end_batch() { batches_ += dropped_ ? 0 : 1; }
  void note_backward(double loss_scale);
  void note_attempt() { sees_steps_ = true; }
  // `taken` is false for a step that was vetoed.
  void note_step(const Optimizer* optimizer, bool taken);
  void note_cleared(const Optimizer* optimizer);
  // Turns the sum of a group's scaled gradients into their mean.
  void average(const Optimizer* optimizer, double loss_scale);
  void drop_batch() { dropped_ = true; }
  void clear_gradients();

  void save(State& state) const;
  void load(const State& state);

 private:
  struct Line {
    int64_t group = 0, steps = 0;
    double loss_scale = 0;  // Of the group's batches, or NaN if they differ.
    bool is_fed = false;    // By the current batch.
  };
  const Line& line(const Optimizer* optimizer) const {
    return lines_[optimizer == nullptr ? 0 : index_of(*optimizer)];
  }
  template <typename Change>
  void change(const Optimizer* optimizer, Change apply);

  torch::nn::Module& model_;
  NamedOptimizers optimizers_;
  std::vector<Line> lines_;  // One for each optimizer, and at least one.
  int64_t batches_ = 0;
  bool sees_steps_ = false, averages_ = false;
  bool stepped_ = false, dropped_ = false;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_STEP_ACCOUNT_H_
