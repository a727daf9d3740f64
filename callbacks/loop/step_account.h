// The one account of a run's backward passes, optimizer steps and cleared gradients. Averaging,
// skipping, clipping, schedules, recorded gradients and checkpoints all ask it.
//
// Note [The account of a step]
// - An optimizer's *accumulated batches* are the training batches that have run backward since its
//   last step, or since its gradients were cleared. They feed its next step.
// - A step touches the optimizer's parameters, each once, whether or not the model has them.
// - A batch that is cancelled after backward cannot be taken out of the sum. So it leaves no
//   gradient in any model or optimizer of the run. A batch that is cancelled earlier, or whose
//   backward is vetoed, leaves the sum as it was.
// - A step is *seen* if it goes through the batch's scope, or is a direct call of one of LibTorch's
//   optimizers. Until an optimizer has been seen to step, the account also checks whether its
//   weights have changed. A step that is found in this way is *noticed late*: it fires
//   `after_step`, but it is too late for `before_step`.

#ifndef TORCHTAP_CALLBACKS_LOOP_STEP_ACCOUNT_H_
#define TORCHTAP_CALLBACKS_LOOP_STEP_ACCOUNT_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/functional/function_ref.h"
#include "torchtap/base/libtorch/named.h"
#include "torchtap/callbacks/loop/internal/weight_fingerprints.h"

namespace torchtap {
class State;
}  // namespace torchtap

namespace torchtap::internal {

// Differs once a gradient has been changed in place, or replaced by another tensor.
struct GradientVersion {
  GradientVersion() = default;
  explicit GradientVersion(const at::Tensor& gradient)
      : tensor(gradient.unsafeGetTensorImpl()), version(gradient._version()) {}
  bool operator==(const GradientVersion&) const = default;

  const void* tensor = nullptr;
  int64_t version = 0;
};

// Wherever an optimizer may be null, that stands for all of the run's.
class StepAccount {
 public:
  using Optimizer = torch::optim::Optimizer;

  // Throws if a name or an optimizer comes twice.
  StepAccount(torch::nn::Module& model, NamedOptimizers optimizers);

  torch::nn::Module& model() const { return model_; }
  const NamedOptimizers& optimizers() const { return optimizers_; }
  // Throws if it is not one of those.
  size_t index_of(const Optimizer& optimizer) const;
  // Whether it is one of those. In a run that was given none: whether it trains the model.
  bool covers(const Optimizer& optimizer);
  // Whether it is the model, or a part of it.
  bool covers(const torch::nn::Module& module) const;

  // Each parameter once. For null in a run without optimizers, the model's.
  std::vector<at::Tensor> parameters(const Optimizer* optimizer) const;
  int64_t accumulated_batches(const Optimizer* optimizer) const { return of(optimizer).batches; }
  int64_t steps_taken(const Optimizer* optimizer) const { return of(optimizer).steps; }
  // Whether every optimizer has been seen to step, so that `before_step` can be counted on.
  bool sees_steps() const { return std::ranges::all_of(tallies_, &Tally::is_seen); }
  bool sees_backward() const { return sees_backward_; }
  // Whether the latest step was noticed late.
  bool was_step_late() const { return was_step_late_; }
  // Whether the loop will divide the sum of the accumulated gradients by their number.
  bool averages() const { return planned_batches_.has_value(); }
  // How many batches such a loop means to accumulate for each step.
  std::optional<int64_t> planned_batches() const { return planned_batches_; }

  // For the loop.
  void expect_averaged_steps(int64_t batches);
  void begin_batch();
  void note_backward(double loss_scale);
  void note_seen(const Optimizer* optimizer);
  // `taken` is false for a step that was skipped.
  void note_step(const Optimizer* optimizer, bool taken);
  void note_cleared(const Optimizer* optimizer);
  void note_cleared(torch::nn::Module& module);
  // Turns the sum of the accumulated, scaled gradients into their mean.
  void average(const Optimizer* optimizer, double loss_scale);
  void clear_gradients();

  // From now on, a change of the weights counts as a step of an optimizer that has not been seen.
  void await_unseen_steps();
  void stop_awaiting_unseen_steps();
  // Counts such steps, and calls `then` for each. `is_clearing` is true just before a zero_grad.
  void notice_unseen_steps(bool is_clearing, absl::FunctionRef<void(Optimizer*)> then);

  void save(State& state) const;
  void load(const State& state);

 private:
  struct Tally {
    void start_afresh() {
      batches = 0;
      has_this_batch = is_awaited = false;
    }

    int64_t batches = 0, steps = 0;
    double loss_scale = 0;  // Of the accumulated batches, or NaN if they differ.
    bool has_this_batch = false;
    bool is_seen = false, is_awaited = false, has_changed_weights = false;
    std::optional<WeightFingerprints> weights = std::nullopt;
  };
  size_t tally_index(const Optimizer* optimizer) const {
    return optimizer == nullptr || optimizers_.empty() ? 0 : index_of(*optimizer);
  }
  const Tally& of(const Optimizer* optimizer) const { return tallies_[tally_index(optimizer)]; }
  Optimizer* optimizer_at(size_t index) const {
    return optimizers_.empty() ? nullptr : optimizers_[index].value;
  }
  void change(const Optimizer* optimizer, absl::FunctionRef<void(Tally&)> apply);

  torch::nn::Module& model_;
  NamedOptimizers optimizers_;
  std::vector<Tally> tallies_;  // One for each optimizer, and at least one.
  // In a run without optimizers: the first parameter of each that has been found to train it.
  std::vector<at::Tensor> first_parameters_;
  bool sees_backward_ = false, was_step_late_ = false;
  std::optional<int64_t> planned_batches_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_LOOP_STEP_ACCOUNT_H_
