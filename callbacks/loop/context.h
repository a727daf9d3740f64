// What a callback sees of the training loop, and how it steers it.

#ifndef TORCHTAP_CALLBACKS_LOOP_CONTEXT_H_
#define TORCHTAP_CALLBACKS_LOOP_CONTEXT_H_

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torchtap/callbacks/loop/step_account.h"
#include "torchtap/callbacks/recording/setup.h"
#include "torchtap/records/phase.h"

namespace torchtap {
namespace internal {
class Loop;
class Resumption;
class RunRecord;
struct LossCall;
}  // namespace internal

// How much a cancellation ends. Each level includes those before it.
enum class Cancel : uint8_t { kNothing, kBatch, kEpoch, kRun };

class Context {
 public:
  // Of several named models, the first form gives a module that holds them all.
  torch::nn::Module& model() const { return account_->model(); }
  torch::nn::Module& model(const std::string& name) const;

  // The loop may not supply an optimizer or a loss. Asking then throws, naming the callback and the
  // remedy. Of several optimizers, the plain form gives the one whose step or zero_grad is under
  // way, and otherwise the first.
  bool has_optimizer() const { return account_ != nullptr && !optimizers().empty(); }
  torch::optim::Optimizer& optimizer() const;
  torch::optim::Optimizer& optimizer(const std::string& name) const;
  const NamedOptimizers& optimizers() const { return account_->optimizers(); }
  // What the step under way touches, each once, or outside a step what any would: the optimizer's
  // parameters, and without one the model's.
  std::vector<at::Tensor> parameters() const { return account_->parameters(acting_); }
  bool has_loss() const { return loss_.defined(); }
  const at::Tensor& loss() const;

  // The number of training batches finished, so a training batch's own number, from 0.
  int64_t step() const { return progress_.step; }
  int64_t epoch() const { return epoch_; }
  Phase phase() const { return progress_.phase; }
  // The batch's number within its epoch or validation pass, and the epoch's length if known.
  int64_t batch() const { return phase() == Phase::kTrain ? train_batch_ : validation_batch_; }
  std::optional<int64_t> batches_in_epoch() const { return batches_in_epoch_; }
  // The step at which the run will end, if that is known.
  std::optional<int64_t> last_step() const { return last_step_; }
  // False in a run that only validates.
  bool trains() const { return trains_; }
  // The factor by which the loop multiplies the loss before backward.
  double loss_scale() const { return progress_.loss_scale; }

  // Records a metric: a number, or a tensor of one element, which is not waited for. A training
  // batch gives one point for each name, and so does a whole validation pass: the weighted mean of
  // what was logged. Outside both, the value belongs to the latest step. It is for any thread. It
  // throws, and records nothing, for an empty name or a negative weight.
  void log(std::string_view name, double value, double weight = 1) const;
  void log(std::string_view name, const at::Tensor& value, double weight = 1) const;

  // The metric's latest point, or none. That of a batch or a validation pass is there from
  // between_batches on. It waits for a device, and with ranks, all must ask at the same point.
  std::optional<double> metric(std::string_view name, Phase phase = Phase::kTrain) const;

  // In start_run: has the run count its steps from at least `step`.
  void resume_from(int64_t step);

  // In before_backward, before_step, before_zero_grad and start_validation: skips that action.
  void veto();
  // Skips the rest of the batch, epoch or run. End events still fire. In validation, kEpoch ends
  // the validation pass and its epoch. A batch that is cancelled after backward has the gradients
  // of the run's models and optimizers cleared, those accumulated from earlier batches too.
  void cancel(Cancel what);
  Cancel cancelled() const { return cancelled_; }

  // From on_exception until the next batch. `exception` is null if the error came from the loop's
  // own code and not through a scope's function, since a destructor cannot see it.
  bool failed() const { return progress_.failed; }
  std::exception_ptr exception() const { return exception_; }

  // For torchtap's own callbacks.
  internal::StepAccount& account() const { return *account_; }
  internal::RunRecord& record() const { return *record_; }
  internal::Resumption& resumption() const { return *resumption_; }
  void set_last_step(int64_t step) { last_step_ = step; }
  void set_dynamic_scale(std::optional<double> scale) { progress_.dynamic_scale = scale; }
  double scale_in_backward() const { return progress_.scale_in_backward(); }
  // Whether a step whose gradients overflow may be meant to be skipped.
  bool has_loss_scaler() const { return loss_scale() != 1 || progress_.dynamic_scale.has_value(); }
  // In before_backward: what the pass begins at.
  c10::ArrayRef<at::Tensor> backward_roots() const { return backward_roots_; }
  bool in_batch() const { return progress_.in_batch; }
  // See Note [Inferred scopes].
  bool infers_scopes() const { return progress_.infers_scopes; }
  bool is_late_batch() const { return progress_.is_late; }
  bool is_withdrawn() const { return progress_.is_withdrawn; }
  // Whether this is the run whose model the calling thread has called last.
  bool has_latest_forward() const;
  // True inside the closure of a step.
  bool is_stepping() const { return is_stepping_; }
  // In after_backward: whether a gradient has a norm that is not finite. It is only known where the
  // run reads the gradients after backward, on the CPU.
  std::optional<bool> has_non_finite_norm() const { return has_non_finite_norm_; }
  // Whether the run would like this batch's gradient norm, but cannot afford to take it.
  bool lacks_gradient_norm() const { return progress_.lacks_gradient_norm; }
  // The listener gets the loss operators that the loop's thread calls in a training batch.
  using LossListener = std::function<void(const internal::LossCall&)>;
  void listen(std::weak_ptr<LossListener> listener) {
    loss_listeners_.push_back(std::move(listener));
  }
  // The run's one object of this class, which callbacks share.
  template <typename T>
  T& shared() const {
    std::shared_ptr<void>& object = shared_[typeid(T)];
    if (!object) object = std::make_shared<T>();
    return *static_cast<T*>(object.get());
  }

 private:
  friend class internal::Loop;
  friend class internal::Resumption;
  bool in_pass() const { return in_batch() || phase() == Phase::kValidation; }
  std::string who() const;

  internal::StepAccount* account_ = nullptr;
  torch::optim::Optimizer* acting_ = nullptr;
  internal::Resumption* resumption_ = nullptr;
  internal::RunRecord* record_ = nullptr;
  mutable std::map<std::type_index, std::shared_ptr<void>> shared_;
  internal::Progress progress_;
  at::Tensor loss_;
  c10::ArrayRef<at::Tensor> backward_roots_;
  std::optional<bool> has_non_finite_norm_;
  std::vector<std::weak_ptr<LossListener>> loss_listeners_;
  int64_t epoch_ = 0, train_batch_ = 0, validation_batch_ = 0;
  std::optional<int64_t> batches_in_epoch_, last_step_;
  const std::string* callback_name_ = nullptr;
  bool trains_ = true, started_ = false, in_epoch_ = false;
  bool may_veto_ = false, vetoed_ = false;
  Cancel cancelled_ = Cancel::kNothing;
  bool gradients_pending_ = false;  // This batch may have added to the gradients.
  bool is_stepping_ = false, ending_batch_ = false;
  std::exception_ptr exception_;
};

// As `Context::log`, for the run of the calling thread. Of several, that is the one whose model or
// batch was at work last. Without a run it does nothing, and says so once.
void log(std::string_view name, double value, double weight = 1);
void log(std::string_view name, const at::Tensor& value, double weight = 1);

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_LOOP_CONTEXT_H_
