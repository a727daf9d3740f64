// Intercepts BatchNorm and InstanceNorm, whose `forward` is inline in a header.
//
// Each `forward` first calls the exported `_check_input_dim`, and last an exported operator. Both
// are interposed: the first notes the module, and the second takes the note and dispatches.

#include <dlfcn.h>

#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/instancenorm.h>

#include "torchtap/hooks/intercept/dispatch.h"
#include "torchtap/hooks/intercept/interpose.h"
#include "torchtap/hooks/intercept/table.h"
#include "torchtap/tree/hookable.h"

namespace torchtap::internal {
namespace {

using at::Tensor;
using OptionalTensor = const std::optional<Tensor>&;
using NormOperator = decltype(at::_ops::batch_norm::call);
using RunOperator = absl::FunctionRef<Tensor(const Tensor&)>;

struct Note {
  Module* module = nullptr;
  const Tensor* input = nullptr;
  NormOperator* awaited = nullptr;
  Tensor (*finish)(const Note&, RunOperator) = nullptr;
};
constinit thread_local Note note;

template <typename Layer>
constexpr bool kIsBatchNorm = std::is_same_v<decltype(Layer::options), torch::nn::BatchNormOptions>;

template <typename Layer>
Tensor dispatch_afresh(Layer& layer, const Tensor& input) {
  const auto forward = [&](const Tensor& current) {
    const Reentry reentry(layer);
    return layer.forward(current);
  };
  return dispatch_typed<Tensor>(layer, forward, input);
}

template <typename Layer, int kDim>
Tensor finish(const Note& call, RunOperator run_operator) {
  auto& layer = static_cast<Layer&>(*call.module);
  if constexpr (kIsBatchNorm<Layer>) {
    constexpr unsigned kAfterwards =
        bit(HookKind::kForward) | bit(HookKind::kBackwardPre) | bit(HookKind::kBackward);
    if ((active_kinds(&layer, true) & ~kAfterwards) == 0) {
      return dispatch_typed<Tensor>(layer, run_operator, *call.input);
    }
    // Hooks that come before `forward` may change the layer or skip it, so it starts again.
    if (layer.is_training() && layer.options.track_running_stats() &&
        layer.num_batches_tracked.defined()) {
      layer.num_batches_tracked -= 1;
    }
    return dispatch_afresh(layer, *call.input);
  } else {
    const Tensor output = dispatch_afresh(layer, *call.input);
    // `forward` gave unbatched input a batch dimension, and will take it off the result.
    return call.input->dim() == kDim + 1 ? output.unsqueeze(0) : output;
  }
}

template <typename Layer, int kDim>
struct Norm {
  static constexpr NormOperator* kOperator =
      kIsBatchNorm<Layer> ? at::_ops::batch_norm::call : at::_ops::instance_norm::call;

  // `_check_input_dim` is virtual, so a member pointer would not hold its address.
  static const void* check_address() {
    const std::string name = typeid(Layer).name();  // "N5torch2nn15BatchNorm1dImplE"
    const std::string symbol =
        "_Z" + name.substr(0, name.size() - 1) + "16_check_input_dimERKN2at6TensorE";
    return dlsym(RTLD_DEFAULT, symbol.c_str());
  }

  static void check_input_dim(Layer& layer, const Tensor& input) {
    static const auto original =
        reinterpret_cast<void (*)(Layer*, const Tensor&)>(find_original(check_address()));
    note.module = nullptr;
    if (!maybe_hooked(&layer) || typeid(layer) != typeid(Layer) || Reentry::claim(layer))
        [[likely]] {
      original(&layer, input);
      return;
    }
    // A call that fails before the operator is dispatched here, for the sake of forward-pre and
    // always_call hooks. It leaves no note, which a later operator call would take for its own.
    try {
      original(&layer, input);
    } catch (...) {
      dispatch_afresh(layer, input);
      throw;
    }
    if (kIsBatchNorm<Layer> && input.numel() == input.size(1) &&
        (layer.is_training() || !layer.options.track_running_stats())) {
      dispatch_afresh(layer, input);
      return;
    }
    note = {&layer, &input, kOperator, finish<Layer, kDim>};
  }

  static std::string obstacle() {
    static const std::string& found = *new auto([] {
      const std::string first = interposition_obstacle(check_address());
      return first.empty() ? interposition_obstacle(reinterpret_cast<const void*>(kOperator))
                           : first;
    }());
    return found;
  }

  static bool enlist() {
    return register_interception(typeid(Layer),
                                 {.signature = signature<Tensor, Tensor>(), .obstacle = obstacle});
  }
};

template <NormOperator* kOperator, typename... Rest>
Tensor call_operator(const Tensor& input, const Rest&... rest) {
  static const auto original =
      reinterpret_cast<NormOperator*>(find_original(reinterpret_cast<const void*>(kOperator)));
  if (note.module == nullptr) [[likely]] {
    return original(input, rest...);
  }
  const Note call = std::exchange(note, {});
  // A note is stale if its `forward` threw in between. Only unbatched InstanceNorm input reaches
  // the operator as another object.
  if (call.awaited != kOperator || (call.input != &input && call.input->dim() == input.dim())) {
    return original(input, rest...);
  }
  return call.finish(call, [&](const Tensor& current) { return original(current, rest...); });
}

}  // namespace
}  // namespace torchtap::internal

#define NORM_LAYER(Name, D)                                                     \
  void torch::nn::Name##D##dImpl::_check_input_dim(const Tensor& input) {       \
    torchtap::internal::Norm<Name##D##dImpl, D>::check_input_dim(*this, input); \
  }                                                                             \
  const bool k##Name##D##Enlisted = torchtap::internal::Norm<torch::nn::Name##D##dImpl, D>::enlist()

NORM_LAYER(BatchNorm, 1);
NORM_LAYER(BatchNorm, 2);
NORM_LAYER(BatchNorm, 3);
NORM_LAYER(InstanceNorm, 1);
NORM_LAYER(InstanceNorm, 2);
NORM_LAYER(InstanceNorm, 3);

namespace at::_ops {

using torchtap::internal::call_operator;
using torchtap::internal::OptionalTensor;

Tensor batch_norm::call(const Tensor& input, OptionalTensor weight, OptionalTensor bias,
                        OptionalTensor running_mean, OptionalTensor running_var, bool training,
                        double momentum, double eps, bool cudnn_enabled) {
  return call_operator<call>(input, weight, bias, running_mean, running_var, training, momentum,
                             eps, cudnn_enabled);
}

Tensor instance_norm::call(const Tensor& input, OptionalTensor weight, OptionalTensor bias,
                           OptionalTensor running_mean, OptionalTensor running_var,
                           bool use_input_stats, double momentum, double eps, bool cudnn_enabled) {
  return call_operator<call>(input, weight, bias, running_mean, running_var, use_input_stats,
                             momentum, eps, cudnn_enabled);
}

}  // namespace at::_ops
