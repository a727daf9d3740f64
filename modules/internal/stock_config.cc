// The config of each stock layer: its options, except those that are tensors or modules.

#include <optional>
#include <string>
#include <variant>

#include <torch/nn/modules.h>

#include "torchtap/modules/config.h"

namespace torchtap::internal {
namespace {

template <typename T>
ConfigValue to_value(const T& option) {
  if constexpr (kIsInstanceOf<T, std::variant>) {
    return std::visit([](const auto& each) { return to_value(each); }, option);
  } else if constexpr (kIsInstanceOf<T, std::optional>) {
    return option ? to_value(*option) : ConfigValue();
  } else if constexpr (kIsInstanceOf<T, std::function>) {
    return "function";
  } else if constexpr (std::is_empty_v<T>) {  // An enumerator, such as torch::kMean.
    return torch::enumtype::_compute_enum_name()(option);
  } else if constexpr (requires { option->size(); }) {  // An ExpandingArray.
    return *option;
  } else {
    return option;
  }
}

[[gnu::noinline]] void add(Config& config, const char* key, const auto& option) {
  config.emplace(key, to_value(option));
}

#define OPTION(name) \
  if constexpr (requires { options.name(); }) add(config, #name, options.name());

template <typename Options>
void add_options(const Options& options, Config& config) {
  // clang-format off
  OPTION(activation) OPTION(add_bias_kv) OPTION(add_zero_attn) OPTION(affine) OPTION(align_corners)
  OPTION(alpha) OPTION(approximate) OPTION(batch_first) OPTION(beta) OPTION(bias)
  OPTION(bidirectional) OPTION(blank) OPTION(ceil_mode) OPTION(count_include_pad) OPTION(cutoffs)
  OPTION(d_model) OPTION(delta) OPTION(dilation) OPTION(dim) OPTION(dim_feedforward)
  OPTION(div_value) OPTION(divisor_override) OPTION(downscale_factor) OPTION(dropout)
  OPTION(elementwise_affine) OPTION(embed_dim) OPTION(embedding_dim) OPTION(end_dim) OPTION(eps)
  OPTION(full) OPTION(groups) OPTION(head_bias) OPTION(hidden_size) OPTION(ignore_index)
  OPTION(in1_features) OPTION(in2_features) OPTION(in_channels) OPTION(in_features)
  OPTION(include_last_offset) OPTION(init) OPTION(inplace) OPTION(input_size) OPTION(k) OPTION(kdim)
  OPTION(keepdim) OPTION(kernel_size) OPTION(label_smoothing) OPTION(lambda) OPTION(log_input)
  OPTION(log_target) OPTION(lower) OPTION(margin) OPTION(max_norm) OPTION(max_val) OPTION(min_val)
  OPTION(mode) OPTION(momentum) OPTION(n_classes) OPTION(negative_slope) OPTION(nhead)
  OPTION(nonlinearity) OPTION(norm_type) OPTION(normalized_shape) OPTION(num_channels)
  OPTION(num_decoder_layers) OPTION(num_embeddings) OPTION(num_encoder_layers) OPTION(num_features)
  OPTION(num_groups) OPTION(num_heads) OPTION(num_layers) OPTION(num_parameters)
  OPTION(out_channels) OPTION(out_features) OPTION(output_padding) OPTION(output_ratio)
  OPTION(output_size) OPTION(p) OPTION(padding) OPTION(padding_idx) OPTION(padding_mode)
  OPTION(proj_size) OPTION(reduction) OPTION(scale_factor) OPTION(scale_grad_by_freq) OPTION(size)
  OPTION(sizes) OPTION(sparse) OPTION(start_dim) OPTION(stride) OPTION(swap) OPTION(threshold)
  OPTION(track_running_stats) OPTION(upper) OPTION(upscale_factor) OPTION(value) OPTION(vdim)
  OPTION(zero_infinity)
  // clang-format on
}

using namespace torch::nn;  // NOLINT(google-build-using-namespace): the table names them all.

const bool kStockLayersDeclared = Declarations<Config>::add<
    AdaptiveAvgPool1dImpl, AdaptiveAvgPool2dImpl, AdaptiveAvgPool3dImpl,
    AdaptiveLogSoftmaxWithLossImpl, AdaptiveMaxPool1dImpl, AdaptiveMaxPool2dImpl,
    AdaptiveMaxPool3dImpl, AlphaDropoutImpl, AvgPool1dImpl, AvgPool2dImpl, AvgPool3dImpl,
    BCELossImpl, BCEWithLogitsLossImpl, BatchNorm1dImpl, BatchNorm2dImpl, BatchNorm3dImpl,
    BilinearImpl, CELUImpl, CTCLossImpl, ConstantPad1dImpl, ConstantPad2dImpl, ConstantPad3dImpl,
    Conv1dImpl, Conv2dImpl, Conv3dImpl, ConvTranspose1dImpl, ConvTranspose2dImpl,
    ConvTranspose3dImpl, CosineEmbeddingLossImpl, CosineSimilarityImpl, CrossEntropyLossImpl,
    CrossMapLRN2dImpl, Dropout2dImpl, Dropout3dImpl, DropoutImpl, ELUImpl, EmbeddingBagImpl,
    EmbeddingImpl, FeatureAlphaDropoutImpl, FlattenImpl, FoldImpl, FractionalMaxPool2dImpl,
    FractionalMaxPool3dImpl, GELUImpl, GLUImpl, GRUCellImpl, GRUImpl, GroupNormImpl, HardshrinkImpl,
    HardtanhImpl, HingeEmbeddingLossImpl, HuberLossImpl, InstanceNorm1dImpl, InstanceNorm2dImpl,
    InstanceNorm3dImpl, KLDivLossImpl, L1LossImpl, LPPool1dImpl, LPPool2dImpl, LPPool3dImpl,
    LSTMCellImpl, LSTMImpl, LayerNormImpl, LeakyReLUImpl, LinearImpl, LocalResponseNormImpl,
    LogSoftmaxImpl, MSELossImpl, MarginRankingLossImpl, MaxPool1dImpl, MaxPool2dImpl, MaxPool3dImpl,
    MaxUnpool1dImpl, MaxUnpool2dImpl, MaxUnpool3dImpl, MultiLabelMarginLossImpl,
    MultiLabelSoftMarginLossImpl, MultiMarginLossImpl, MultiheadAttentionImpl, NLLLossImpl,
    PReLUImpl, PairwiseDistanceImpl, PixelShuffleImpl, PixelUnshuffleImpl, PoissonNLLLossImpl,
    RNNCellImpl, RNNImpl, RReLUImpl, ReLU6Impl, ReLUImpl, ReflectionPad1dImpl, ReflectionPad2dImpl,
    ReflectionPad3dImpl, ReplicationPad1dImpl, ReplicationPad2dImpl, ReplicationPad3dImpl, SELUImpl,
    SmoothL1LossImpl, SoftMarginLossImpl, SoftmaxImpl, SoftminImpl, SoftplusImpl, SoftshrinkImpl,
    ThresholdImpl, TransformerDecoderImpl, TransformerDecoderLayerImpl, TransformerEncoderImpl,
    TransformerEncoderLayerImpl, TransformerImpl, TripletMarginLossImpl,
    TripletMarginWithDistanceLossImpl, UnflattenImpl, UnfoldImpl, UpsampleImpl, ZeroPad1dImpl,
    ZeroPad2dImpl, ZeroPad3dImpl>(
    [](const auto& layer, Config& config) { add_options(layer.options, config); });

}  // namespace
}  // namespace torchtap::internal
