// Lets a run see `backward`, `step`, `zero_grad` and the loss operators when the program calls
// LibTorch directly.
//
// //callbacks defines those functions of LibTorch again, as //hooks does for the stock layers. Each
// definition offers the call to the runs of its thread, which pass it on to LibTorch.
// //callbacks:core has no such definitions. See Note [The account of a step].

#ifndef TORCHTAP_CALLBACKS_LOOP_DIRECT_CALLS_H_
#define TORCHTAP_CALLBACKS_LOOP_DIRECT_CALLS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include <ATen/core/Tensor.h>

#include "absl/functional/function_ref.h"
#include "torchtap/base/libtorch/named.h"

namespace torchtap {
class Context;
}  // namespace torchtap

namespace torchtap::internal {

struct TrainingCall {
  enum Kind : uint8_t { kBackward, kStep, kZeroGrad } kind;
  // For backward: its argument, if that is a single number with no gradient given for it.
  const at::Tensor* loss = nullptr;
  // For step and zero_grad: one of these two.
  torch::optim::Optimizer* optimizer = nullptr;
  torch::nn::Module* module = nullptr;
  // For backward: all that it is called on.
  c10::ArrayRef<at::Tensor> roots = {};
  // For backward: it has run before the run began, and has made the model's gradients.
  bool is_replay = false;
  // For backward: a run may set the factor by which the roots' gradients are to be multiplied.
  double* scale = nullptr;
};

// What a root's gradient becomes under that factor. Both may be undefined.
at::Tensor scaled_gradient(const at::Tensor& root, const at::Tensor& gradient, double scale);

// One call of a loss operator, which has returned.
struct LossCall {
  // What its input says about a class: nothing, a score for each of several along dimension 1, or
  // the probability or the logit of one.
  enum Input : uint8_t { kNoClass, kScores, kProbability, kLogit };

  std::string_view name;
  Input input_kind;
  const at::Tensor &input, &target, &result;
  int64_t reduction;
  std::optional<int64_t> ignore_index = std::nullopt;
};

class DirectCallListener {
 public:
  // Calls `proceed` once, or not at all to skip the call.
  virtual void on_direct_call(const TrainingCall& call, absl::FunctionRef<void()> proceed) = 0;
  virtual void on_loss(const LossCall& call) = 0;
  // For `tt::log`: the run's context, or null if it has ended, and how recently it was at work.
  virtual std::pair<const Context*, uint64_t> context_and_recency() = 0;

 protected:
  ~DirectCallListener() = default;
};

// The listener gets the calls of this thread for as long as it lives.
void listen_to_direct_calls(const std::shared_ptr<DirectCallListener>& listener);

// Passes the call through this thread's listeners to `original`. What LibTorch's function calls in
// turn is offered too, unless it is of the same kind, as the zero_grad of a child module is.
void offer(const TrainingCall& call, absl::FunctionRef<void()> original);

// Whether the steps of this optimizer are sure to be offered: it is one of LibTorch's, and the
// program has our definitions.
bool offers_steps_of(const torch::optim::Optimizer& optimizer);

// Whether a loss operator that is called now is to be offered. Those that it calls in turn are not.
bool offers_losses();
void offer(const LossCall& call);

// The run of this thread that was at work last, or null.
const Context* context_of_this_thread();

// For the launcher. The filter gets every call of every thread first, and passes it on, changed if
// need be.
using CallFilter = void(const TrainingCall& call,
                        absl::FunctionRef<void(const TrainingCall&)> next);
void set_call_filter(CallFilter* filter);

// While it lives, this thread's calls go straight to LibTorch.
class [[nodiscard]] UnofferedCalls {
 public:
  UnofferedCalls();
  UnofferedCalls(const UnofferedCalls&) = delete;
  UnofferedCalls& operator=(const UnofferedCalls&) = delete;
  ~UnofferedCalls();

 private:
  unsigned before_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_LOOP_DIRECT_CALLS_H_
