// Interposes the `forward` of each stock layer that libtorch_cpu exports: one line a layer, in the
// table at the end. BatchNorm and InstanceNorm are in norm_layers.cc.

#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <torch/nn/modules.h>

#include "absl/functional/function_ref.h"
#include "torchtap/hooks/intercept/dispatch.h"
#include "torchtap/hooks/intercept/interpose.h"
#include "torchtap/hooks/intercept/table.h"
#include "torchtap/hooks/stock_fields.h"
#include "torchtap/tree/hookable.h"

namespace torchtap::internal {
namespace {

// Shared by all layers of one signature, which keeps this file quick to compile.
template <typename Result, typename... Params>
struct Intercepted {
  using Original = Forward<Result, std::remove_reference_t<Params>...>;

  [[gnu::noinline]] static Result call(Module& module, const std::type_info& layer,
                                       decltype(Original::call) original, void* self,
                                       std::remove_reference_t<Params>&... args) {
    // A subclass's own `forward` may call this function, and has dispatched already.
    if (&typeid(module) != &layer && !runs_forward_of(module, layer)) [[unlikely]]
      return original(self, args...);
    return dispatch_typed<Result>(module, {original, self}, args...);
  }
};

// MultiheadAttention uses the weights of `out_proj` without calling it. The hooks that only prepare
// a layer, as a normalization's does, run around the parent's `forward` instead. No other can fire.
template <typename Result>
Result around_out_proj(Module& out_proj, absl::FunctionRef<Result()> forward) {
  constexpr unsigned kPreparing = bit(HookKind::kPreparing);
  TORCH_CHECK(!has_hooks(&out_proj, ~kPreparing),
              "A hook on the Linear at 'out_proj' of a MultiheadAttention cannot fire: its parent "
              "uses its weights and never calls it. Hook the MultiheadAttention.");
  TypedFrame<Result> frame(out_proj, Forward<Result>::borrowing(forward));
  dispatch_own_hooks(frame);
  return frame.take_result();
}

template <typename Layer, auto kMember, typename = decltype(kMember)>
struct Interposed;

template <typename Layer, auto kMember, typename Class, typename Result, typename... Params>
struct Interposed<Layer, kMember, Result (Class::*)(Params...)> {
  using Shared = Intercepted<Result, Params...>;

  [[gnu::always_inline]] static auto original() {
    static const auto found =
        reinterpret_cast<Result (*)(void*, Params...)>(find_original(address_of(kMember)));
    return found;
  }
  static Result call_original(void* self, std::remove_reference_t<Params>&... args) {
    return original()(self, args...);
  }

  [[gnu::always_inline]] static Result call(Class* self, std::remove_reference_t<Params>&... args) {
    if constexpr (std::is_same_v<Class, torch::nn::MultiheadAttentionImpl>) {
      if (maybe_hooked(self->out_proj.get())) [[unlikely]] {
        return around_out_proj<Result>(*self->out_proj, [&] {
          return Shared::call(*self, typeid(Layer), call_original, self, args...);
        });
      }
    }
    if (maybe_hooked(self)) [[unlikely]] {
      return Shared::call(*self, typeid(Layer), call_original, self, args...);
    }
    return original()(self, std::forward<Params>(args)...);
  }

  static std::string obstacle() {
    static const std::string& found = *new auto(interposition_obstacle(address_of(kMember)));
    return found;
  }

  static bool enlist() {
    return register_interception(
        typeid(Layer), {.signature = signature<Result, Params...>(), .obstacle = obstacle});
  }
};

}  // namespace
}  // namespace torchtap::internal

namespace torch::nn {

using torchtap::internal::Interposed;
using utils::rnn::PackedSequence;
using In = const Tensor&;
using Pair = std::tuple<Tensor, Tensor>;
template <typename Sequence, typename State>
using Recurred = std::tuple<Sequence, State>;

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(performance-unnecessary-value-param): the signatures are LibTorch's.
#define METHOD(Name, method, parameters, ...)                                    \
  Name##Impl::method parameters {                                                \
    return Interposed<Name##Impl, &Name##Impl::method>::call(this, __VA_ARGS__); \
  }
#define ENLIST(Name) \
  const bool k##Name##Enlisted = Interposed<Name##Impl, &Name##Impl::forward>::enlist();
#define LAYER(Name, Result, parameters, ...) \
  Result METHOD(Name, forward, parameters, __VA_ARGS__) ENLIST(Name)

#define UNARY(Name) LAYER(Name, Tensor, (In a), a)
#define UNARY_BY_VALUE(Name) LAYER(Name, Tensor, (Tensor a), a)
#define BINARY(Name) LAYER(Name, Tensor, (In a, In b), a, b)
#define TERNARY(Name) LAYER(Name, Tensor, (In a, In b, In c), a, b, c)
#define MAX_POOL(Name) UNARY(Name) Pair METHOD(Name, forward_with_indices, (In a), a)
#define RECURRENT(Name, State, Initial)                                               \
  Recurred<Tensor, State> METHOD(Name, forward, (In a, Initial b), a, b) ENLIST(Name) \
      Recurred<PackedSequence, State>                                                 \
          METHOD(Name, forward_with_packed_input, (const PackedSequence& a, Initial b), a, b)
#define PADDING(Kind, D)                                                        \
  template <>                                                                   \
  Tensor Kind##Impl<D, Kind##D##dImpl>::forward(In a) {                         \
    return Interposed<Kind##D##dImpl, &Kind##D##dImpl::forward>::call(this, a); \
  }                                                                             \
  ENLIST(Kind##D##d)

// clang-format off
UNARY(Linear)
UNARY(Conv1d)
UNARY(Conv2d)
UNARY(Conv3d)
UNARY(Unfold)
UNARY(Fold)
UNARY(Flatten)
UNARY(Unflatten)
UNARY(Identity)
UNARY(Upsample)
UNARY(Embedding)
UNARY(GroupNorm)
UNARY(LayerNorm)
UNARY(LocalResponseNorm)
UNARY(CrossMapLRN2d)
UNARY(Sigmoid)
UNARY(Softmax)
UNARY(Softmin)
UNARY(Softmax2d)
UNARY(LogSoftmax)
UNARY(LogSigmoid)
UNARY(Softplus)
UNARY(Softsign)
UNARY(Softshrink)
UNARY(Hardshrink)
UNARY(Tanhshrink)
UNARY(Tanh)
UNARY(GLU)
UNARY(GELU)
UNARY(Mish)
UNARY(SiLU)
UNARY(PReLU)
UNARY(AlphaDropout)
UNARY(FeatureAlphaDropout)
UNARY(PixelShuffle)
UNARY(PixelUnshuffle)
UNARY(AvgPool1d)
UNARY(AvgPool2d)
UNARY(AvgPool3d)
UNARY(AdaptiveAvgPool1d)
UNARY(AdaptiveAvgPool2d)
UNARY(AdaptiveAvgPool3d)
UNARY(LPPool1d)
UNARY(LPPool2d)
UNARY(LPPool3d)

UNARY_BY_VALUE(ReLU)
UNARY_BY_VALUE(ReLU6)
UNARY_BY_VALUE(RReLU)
UNARY_BY_VALUE(LeakyReLU)
UNARY_BY_VALUE(ELU)
UNARY_BY_VALUE(CELU)
UNARY_BY_VALUE(SELU)
UNARY_BY_VALUE(Hardtanh)
UNARY_BY_VALUE(Threshold)
UNARY_BY_VALUE(Dropout)
UNARY_BY_VALUE(Dropout2d)
UNARY_BY_VALUE(Dropout3d)
UNARY_BY_VALUE(Functional)

MAX_POOL(MaxPool1d)
MAX_POOL(MaxPool2d)
MAX_POOL(MaxPool3d)
MAX_POOL(AdaptiveMaxPool1d)
MAX_POOL(AdaptiveMaxPool2d)
MAX_POOL(AdaptiveMaxPool3d)
MAX_POOL(FractionalMaxPool2d)
MAX_POOL(FractionalMaxPool3d)

PADDING(ZeroPad, 1)
PADDING(ZeroPad, 2)
PADDING(ZeroPad, 3)
PADDING(ConstantPad, 1)
PADDING(ConstantPad, 2)
PADDING(ConstantPad, 3)
PADDING(ReflectionPad, 1)
PADDING(ReflectionPad, 2)
PADDING(ReflectionPad, 3)
PADDING(ReplicationPad, 1)
PADDING(ReplicationPad, 2)
PADDING(ReplicationPad, 3)

BINARY(Bilinear)
BINARY(RNNCell)
BINARY(GRUCell)
BINARY(CosineSimilarity)
BINARY(PairwiseDistance)
BINARY(L1Loss)
BINARY(MSELoss)
BINARY(BCELoss)
BINARY(BCEWithLogitsLoss)
BINARY(NLLLoss)
BINARY(PoissonNLLLoss)
BINARY(CrossEntropyLoss)
BINARY(KLDivLoss)
BINARY(HuberLoss)
BINARY(SmoothL1Loss)
BINARY(SoftMarginLoss)
BINARY(MultiMarginLoss)
BINARY(MultiLabelMarginLoss)
BINARY(MultiLabelSoftMarginLoss)
BINARY(HingeEmbeddingLoss)

TERNARY(EmbeddingBag)
TERNARY(TransformerEncoderLayer)
TERNARY(TransformerEncoder)
TERNARY(MarginRankingLoss)
TERNARY(CosineEmbeddingLoss)
TERNARY(TripletMarginLoss)
TERNARY(TripletMarginWithDistanceLoss)

LAYER(ConvTranspose1d, Tensor, (In a, const std::optional<at::IntArrayRef>& b), a, b)
LAYER(ConvTranspose2d, Tensor, (In a, const std::optional<at::IntArrayRef>& b), a, b)
LAYER(ConvTranspose3d, Tensor, (In a, const std::optional<at::IntArrayRef>& b), a, b)
LAYER(MaxUnpool1d, Tensor, (In a, In b, const std::optional<std::vector<int64_t>>& c), a, b, c)
LAYER(MaxUnpool2d, Tensor, (In a, In b, const std::optional<std::vector<int64_t>>& c), a, b, c)
LAYER(MaxUnpool3d, Tensor, (In a, In b, const std::optional<std::vector<int64_t>>& c), a, b, c)
LAYER(CTCLoss, Tensor, (In a, In b, In c, In d), a, b, c, d)
LAYER(AdaptiveLogSoftmaxWithLoss, ASMoutput, (In a, In b), a, b)
LAYER(LSTMCell, Pair, (In a, std::optional<Pair> b), a, b)
RECURRENT(RNN, Tensor, Tensor)
RECURRENT(GRU, Tensor, Tensor)
RECURRENT(LSTM, Pair, std::optional<Pair>)
LAYER(TransformerDecoderLayer, Tensor, (Tensor a, In b, In c, In d, In e, In f), a, b, c, d, e, f)
LAYER(TransformerDecoder, Tensor, (In a, In b, In c, In d, In e, In f), a, b, c, d, e, f)
LAYER(Transformer, Tensor, (In a, In b, In c, In d, In e, In f, In g, In h), a, b, c, d, e, f, g, h)
LAYER(MultiheadAttention, Pair, (In a, In b, In c, In d, bool e, In f, bool g), a, b, c, d, e, f, g)
// clang-format on
// NOLINTEND(performance-unnecessary-value-param)
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)

}  // namespace torch::nn
