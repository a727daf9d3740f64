// The members in which each stock layer holds its registered tensors.

#include <string>
#include <vector>

#include <torch/nn/modules.h>

#include "torchtap/accessor/machinery/handles.h"

namespace torchtap::internal {
namespace {

// Names the protected members of a recurrent layer.
template <typename Layer>
struct FlatWeights : Layer {
  static void list(Layer& layer, Handles& out) {
    const std::vector<std::string>& names = layer.*(&FlatWeights::flat_weights_names_);
    std::vector<at::Tensor>& weights = layer.*(&FlatWeights::flat_weights_);
    for (size_t i = 0; i < weights.size(); ++i) out.add(names[i], weights[i]);
    out.movable = true;
  }
};

// It registers all four projections, but reads either the joint one or the other three.
void list_attention(torch::nn::MultiheadAttentionImpl& layer, Handles& out) {
  if (layer._qkv_same_embed_dim) {
    out.add("in_proj_weight", layer.in_proj_weight);
  } else {
    out.add("q_proj_weight", layer.q_proj_weight);
    out.add("k_proj_weight", layer.k_proj_weight);
    out.add("v_proj_weight", layer.v_proj_weight);
  }
  out.add("in_proj_bias", layer.in_proj_bias);
  out.add("bias_k", layer.bias_k);
  out.add("bias_v", layer.bias_v);
}

#define MEMBER(name) \
  if constexpr (requires { layer.name; }) out.add(#name, layer.name)
#define OPTION(name) \
  if constexpr (requires { layer.options.name(); }) out.add(#name, layer.options.name())

bool declare_stock_layers() {
  using namespace torch::nn;  // NOLINT(google-build-using-namespace): the table names them all.
  Declarations<Handles>::add<
      LinearImpl, BilinearImpl, Conv1dImpl, Conv2dImpl, Conv3dImpl, ConvTranspose1dImpl,
      ConvTranspose2dImpl, ConvTranspose3dImpl, EmbeddingImpl, EmbeddingBagImpl, PReLUImpl,
      LayerNormImpl, GroupNormImpl, BatchNorm1dImpl, BatchNorm2dImpl, BatchNorm3dImpl,
      InstanceNorm1dImpl, InstanceNorm2dImpl, InstanceNorm3dImpl, RNNCellImpl, LSTMCellImpl,
      GRUCellImpl, FractionalMaxPool2dImpl, FractionalMaxPool3dImpl>([](auto& layer, Handles& out) {
    MEMBER(weight);
    MEMBER(bias);
    MEMBER(running_mean);
    MEMBER(running_var);
    MEMBER(num_batches_tracked);
    MEMBER(weight_ih);
    MEMBER(weight_hh);
    MEMBER(bias_ih);
    MEMBER(bias_hh);
    MEMBER(_random_samples);
  });
  // Some losses read a member, and some their options.
  Declarations<Handles>::add<BCELossImpl, BCEWithLogitsLossImpl, NLLLossImpl, CrossEntropyLossImpl,
                             MultiMarginLossImpl, MultiLabelSoftMarginLossImpl>(
      [](auto& layer, Handles& out) {
        MEMBER(weight);
        MEMBER(pos_weight);
        OPTION(weight);
        OPTION(pos_weight);
      });
  Declarations<Handles>::add<RNNImpl, LSTMImpl, GRUImpl>(
      []<typename Layer>(Layer& layer, Handles& out) { FlatWeights<Layer>::list(layer, out); });
  Declarations<Handles>::add<MultiheadAttentionImpl>(
      [](auto& layer, Handles& out) { list_attention(layer, out); });
  Declarations<Handles>::add<ParameterListImpl, ParameterDictImpl>(
      [](auto& /*layer*/, Handles& out) { out.reads_registry = true; });
  return true;
}

const bool kStockLayersDeclared = declare_stock_layers();

}  // namespace
}  // namespace torchtap::internal
