#include <algorithm>
#include <map>
#include <random>

#include <torch/nn/modules.h>
#include <torch/optim/sgd.h>

#include "torchtap/accessor/accessor.h"
#include "torchtap/tests/reference/reference.h"

namespace torchtap {
namespace {

const SwapOptions kAllowMissing = SwapOptions().allow_missing(true);

struct Undeclared : nn::Module {
  Tensor forward(const Tensor& x) const { return gain * x; }
  Tensor gain = register_parameter("gain", floats({2}));
};

class Declared : public nn::Module {
 public:
  Declared() { extra_.push_back(register_buffer("offset", floats({0}))); }
  Tensor forward(const Tensor& x) const { return gain_ * other * x + extra_[0]; }
  void grow() { extra_.resize(100); }

 private:
  Tensor gain_ = register_parameter("gain", floats({2}));
  Tensor other = register_parameter("renamed", floats({1}));
  std::vector<Tensor> extra_;
  TORCHTAP_MEMBERS(gain_, other, extra_);
};

class Swap : public ::testing::Test {
 protected:
  float run() { return fc(floats({1})).item<float>(); }
  static Tensor weight(float value) { return floats({value}).view({1, 1}); }

  nn::Linear fc = scale_by(2);
  nn::Linear head = scale_by(5);
  Box net = {{"fc", fc.ptr()}, {"head", head.ptr()}};
  NamedMemberAccessor members{net};
};

TEST_F(Swap, ForwardTheMemberAndTheRegistryAgree) {
  const Tensor before = fc->weight;
  const Tensor w = weight(3).requires_grad_();
  EXPECT_TRUE(members.swap_tensor(" [0] . weight ", w).is_same(before));
  EXPECT_TRUE(fc->weight.is_same(w) && net.named_parameters()["fc.weight"].is_same(w));
  const auto both = members.get_tensors({"head.weight", "fc.weight"});
  EXPECT_TRUE(both.at(0).is_same(head->weight) && both.at(1).is_same(w));
  fc(floats({4})).backward();
  EXPECT_TRUE(same(w.grad(), weight(4)));
  EXPECT_FALSE(before.grad().defined());
}

TEST_F(Swap, AnUndefinedBiasIsSetAndATensorIsDeleted) {
  EXPECT_FALSE(members.swap_tensor("fc.bias", floats({10})).defined());
  EXPECT_EQ(run(), 12);
  members.del_tensor("fc.bias");
  EXPECT_EQ(run(), 2);
  EXPECT_ERROR(members.get_tensor("fc.bias"), "'fc.bias' in Linear");
  {
    const auto guard = members.scoped_swap({{"fc.bias", floats({1})}}, kAllowMissing);
    EXPECT_EQ(run(), 3);
  }
  EXPECT_THAT(members.check_keys({"fc.bias"}).unexpected, ElementsAre("fc.bias"));
  const SwappedTensors swapped = members.swap_tensors_dict(
      {{"fc.weight", weight(3)}, {"fc.bias", floats({1})}}, kAllowMissing);
  EXPECT_THAT(swapped.missing, ElementsAre("fc.bias"));
  EXPECT_TRUE(same(swapped.originals["fc.weight"], weight(2)));
  EXPECT_EQ(run(), 4);
}

TEST_F(Swap, ABadBatchChangesNothingAndNamesTheCause) {
  const Tensor w = weight(3);
  EXPECT_ERROR(members.set_tensors({"fc.weight", "head.wieght"}, {w, w}), "'head.wieght' in Linear",
               "'weight'");
  EXPECT_ERROR(members.set_tensors({"fc.weight", "haed.weight"}, {w, w}), "'head'");
  EXPECT_ERROR(members.set_tensors({"fc.weight", "head.weight"}, {w, floats({1})}), "head.weight",
               "Float[1, 1]");
  EXPECT_ERROR(members.set_tensors({"fc.weight", "head.weight"}, {w}), "2 names but 1");
  EXPECT_ERROR(members.del_tensors({"fc.weight", "head"}), "is a submodule");
  EXPECT_ERROR(members.set_tensor("fc.weight", w.to(torch::kDouble)), "allow_mismatch");
  EXPECT_ERROR(members.get_tensor(""), "empty");
  EXPECT_EQ(run(), 2);
  members.set_tensor("fc.weight", torch::ones({3, 1}), SwapOptions().allow_mismatch(true));
  EXPECT_EQ(fc(floats({1})).numel(), 3);
}

TEST_F(Swap, TheFreeFunctionsTakeOnlyOwnNames) {
  EXPECT_TRUE(same(swap_tensor(*fc, "weight", weight(3)), weight(2)));
  EXPECT_TRUE(same(get_tensor(*fc, "weight"), weight(3)));
  EXPECT_ERROR(set_tensor(net, "fc.weight", weight(1)), "holds a dot");
  EXPECT_ERROR(del_tensor(net, ""), "empty");
}

TEST_F(Swap, TiedWeightsStayTied) {
  head->weight = fc->weight;  // As LibTorch users tie them: the registry does not know.
  EXPECT_THAT(members.named_parameters().keys(), ElementsAre("fc.weight"));
  EXPECT_EQ(members.named_tensors(Duplicates::kKeep).size(), 2);
  {
    const auto guard = members.scoped_swap({{"fc.weight", weight(3)}});
    EXPECT_EQ(head(fc(floats({1}))).item<float>(), 9);
  }
  EXPECT_TRUE(head->weight.is_same(fc->weight));
  EXPECT_ERROR(members.set_tensors_dict({{"fc.weight", weight(3)}, {"head.weight", weight(4)}}),
               "tied", "fc.weight", "head.weight");
  members.set_tensor("head.weight", weight(7), SwapOptions().tie_weights(false));
  EXPECT_EQ(head(fc(floats({1}))).item<float>(), 14);
}

TEST_F(Swap, ListsNamesAndChecksKeys) {
  net.register_module("again", fc);
  net.register_buffer("count", floats({0}));
  EXPECT_THAT(members.named_modules().keys(), ElementsAre("", "fc", "head"));
  EXPECT_EQ(members.named_modules(Duplicates::kKeep).size(), 4);
  EXPECT_THAT(members.named_buffers().keys(), ElementsAre("count"));
  const KeyCheck check = members.check_keys({"z", "[1].weight", "a.b", "fc.weight"});
  EXPECT_THAT(check.missing, ElementsAre("again.weight", "count"));
  EXPECT_THAT(check.unexpected, ElementsAre("a.b", "z"));
}

TEST_F(Swap, TheLookupCacheIsNeverStale) {
  EXPECT_EQ(&members.get_submodule("[-1]"), head.get());
  EXPECT_EQ(&members.get_submodule("fc"), fc.get());
  const nn::Linear other = scale_by(1);
  net.replace_module("fc", other);
  EXPECT_EQ(&members.get_submodule("fc"), other.get());
  net.register_module("last", fc);
  EXPECT_EQ(&members.get_submodule("[-1]"), fc.get());
  net.unregister_module("fc");
  EXPECT_ERROR(members.get_submodule("fc"), "no child 'fc'");
}

TEST_F(Swap, AGuardRestoresOnAnExceptionUnlessCommitted) {
  const auto fail = [&] {
    const auto guard = members.scoped_swap(std::map<std::string, Tensor>{{"fc.weight", weight(3)}});
    throw std::runtime_error("out");
  };
  EXPECT_ERROR(fail(), "out");
  EXPECT_EQ(run(), 2);
  members.scoped_swap({{"fc.weight", weight(4)}}).commit();
  EXPECT_EQ(run(), 4);
}

TEST_F(Swap, GuardsEndInAnyOrder) {
  std::mt19937 random(1);
  std::vector<std::pair<float, SwapGuard>> live;
  for (int step = 3; step < 400; ++step) {
    if (const auto value = static_cast<float>(step); live.empty() || random() % 2 == 0) {
      live.emplace_back(value, members.scoped_swap({{"fc.weight", weight(value)}}));
    } else {
      live.erase(live.begin() + static_cast<ptrdiff_t>(random() % live.size()));
    }
    ASSERT_EQ(run(), live.empty() ? 2 : live.back().first);
  }
}

TEST_F(Swap, APlanFollowsChangesToTheModel) {
  SwapPlan plan = members.prepare({"fc.weight"});
  {
    const auto guard = plan.scoped_swap({weight(3)});
    for (int i = 0; i < 50; ++i) fc->register_parameter("p" + std::to_string(i), floats({1}));
    EXPECT_EQ(run(), 3);
  }
  EXPECT_TRUE(same(fc->named_parameters()["weight"], weight(2)));
  fc = net.replace_module("fc", scale_by(6));
  {
    const auto guard = plan.scoped_swap({weight(3)});
    EXPECT_EQ(run(), 3);
  }
  members.del_tensor("fc.weight");
  EXPECT_ERROR(plan.scoped_swap({weight(3)}), "no parameter or buffer");
}

TEST(OwnModule, IsRebindableOnceDeclared) {
  Declared module;
  {
    const auto guard = NamedMemberAccessor(module).scoped_swap(
        {{"gain", floats({3})}, {"renamed", floats({2})}, {"offset", floats({1})}});
    module.grow();
    EXPECT_TRUE(same(module.forward(floats({1})), floats({7})));
  }
  EXPECT_TRUE(same(module.forward(floats({1})), floats({2})));
  Undeclared plain;
  EXPECT_ERROR(set_tensor(plain, "gain", floats({3})), "TORCHTAP_MEMBERS", "swap_values",
               "functional_call");
  EXPECT_TRUE(plain.named_parameters()["gain"].is_same(plain.gain));
}

TEST(SwapValues, WorksOnAnyModuleAndKeepsAnOptimizerValid) {
  Undeclared module;
  NamedMemberAccessor members(module);
  torch::optim::SGD optimizer(module.parameters(), 0.5);
  const Tensor average = floats({10});
  {
    const auto guard = members.scoped_swap_values({{"gain", average}});
    EXPECT_TRUE(same(module.forward(floats({1})), average));
  }
  module.forward(floats({1})).backward();
  optimizer.step();
  EXPECT_TRUE(same(members.swap_values({{"gain", average}})["gain"], floats({1.5})));
  EXPECT_TRUE(same(average, floats({10})));
  EXPECT_ERROR(members.swap_values({{"gain", floats({1, 2})}}), "one shape");
}

TEST(SwapValues, RollsBackWhenACopyFails) {
  Box module;
  const Tensor a = module.register_buffer("a", floats({1}));
  module.register_buffer("b", floats({2}).expand({2}));
  EXPECT_ERROR(NamedMemberAccessor(module).swap_values({{"a", floats({5})}, {"b", floats({1, 2})}}),
               "memory location");
  EXPECT_TRUE(same(a, floats({1})));
}

// The oracle writes the substitute's values into the original, which `forward` cannot miss.
template <typename Layer, typename... Inputs>
void check_layer(Layer layer, const Inputs&... inputs) {
  layer->eval();
  NamedMemberAccessor members(*layer);
  const auto run = [&] { return first_tensor(layer->forward(inputs...)).clone(); };
  const TensorMap tensors = members.named_tensors();
  EXPECT_FALSE(tensors.is_empty()) << layer->name();
  for (const auto& item : tensors) {
    SCOPED_TRACE(layer->name() + " " + item.key());
    if (!item->is_floating_point()) {
      members.set_tensor(item.key(), item->clone());
      continue;
    }
    const Tensor before = run();
    const Tensor substitute = torch::rand_like(*item).requires_grad_(item->requires_grad());
    Tensor swapped;
    {
      const auto guard = members.scoped_swap({{item.key(), substitute}});
      swapped = run();
    }
    EXPECT_TRUE(same(run(), before));
    EXPECT_FALSE(same(swapped, before));
    if (substitute.requires_grad()) swapped.square().sum().backward();
    item->detach().copy_(substitute.detach());
    const Tensor expected = run();
    EXPECT_TRUE(close(swapped, expected));
    if (substitute.requires_grad()) {
      item->mutable_grad().reset();
      expected.square().sum().backward();
      EXPECT_TRUE(close(substitute.grad(), item->grad()));
    }
  }
}

TEST(StockLayers, EveryTensorOfEachIsRebound) {
  torch::manual_seed(0);
  const Tensor x2 = torch::randn({3, 2});
  const Tensor x3 = torch::randn({3, 2, 2});
  const Tensor x4 = torch::randn({3, 2, 9, 9});
  const Tensor x5 = torch::randn({3, 2, 9, 9, 9});
  const Tensor ids = torch::tensor({0, 1, 1});
  const Tensor w = floats({1, 3});
  const auto instance = nn::InstanceNormOptions(2).affine(true).track_running_stats(true);
  check_layer(nn::Linear(2, 2), x2);
  check_layer(nn::Bilinear(2, 2, 2), x2, x2);
  check_layer(nn::Conv1d(2, 2, 1), x3);
  check_layer(nn::Conv2d(2, 2, 1), x4);
  check_layer(nn::Conv3d(2, 2, 1), x5);
  check_layer(nn::ConvTranspose1d(2, 2, 1), x3);
  check_layer(nn::ConvTranspose2d(2, 2, 1), x4);
  check_layer(nn::ConvTranspose3d(2, 2, 1), x5);
  check_layer(nn::Embedding(2, 2), ids);
  check_layer(nn::EmbeddingBag(2, 2), ids.view({1, 3}));
  check_layer(nn::PReLU(), x3);
  check_layer(nn::LayerNorm(nn::LayerNormOptions({2})), x2);
  check_layer(nn::GroupNorm(1, 2), x3);
  check_layer(nn::BatchNorm1d(2), x3);
  check_layer(nn::BatchNorm2d(2), x4);
  check_layer(nn::BatchNorm3d(2), x5);
  check_layer(nn::InstanceNorm1d(instance), x3);
  check_layer(nn::InstanceNorm2d(instance), x4);
  check_layer(nn::InstanceNorm3d(instance), x5);
  check_layer(nn::RNNCell(2, 2), x2, x2);
  check_layer(nn::GRUCell(2, 2), x2, x2);
  check_layer(nn::LSTMCell(2, 2), x2, std::tuple(x2, x2));
  check_layer(nn::RNN(2, 2), x3);
  check_layer(nn::GRU(nn::GRUOptions(2, 2).bidirectional(true)), x3);
  check_layer(nn::LSTM(nn::LSTMOptions(2, 3).num_layers(2).proj_size(2)), x3);
  check_layer(nn::MultiheadAttention(nn::MultiheadAttentionOptions(2, 1).add_bias_kv(true)), x3, x3,
              x3);
  check_layer(nn::MultiheadAttention(nn::MultiheadAttentionOptions(2, 1).kdim(1).vdim(1)), x3,
              x3.narrow(2, 0, 1), x3.narrow(2, 1, 1));
  check_layer(
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(16)),
      torch::randn({3, 2, 8}));
  check_layer(
      nn::FractionalMaxPool2d(nn::FractionalMaxPool2dOptions(2).output_size(4)._random_samples(
          torch::zeros({3, 2, 2}))),
      x4);
  check_layer(
      nn::FractionalMaxPool3d(nn::FractionalMaxPool3dOptions(2).output_size(4)._random_samples(
          torch::zeros({3, 2, 3}))),
      x5);
  check_layer(nn::BCELoss(nn::BCELossOptions().weight(w.clone())), x2.sigmoid(), x2.cos().abs());
  check_layer(
      nn::BCEWithLogitsLoss(nn::BCEWithLogitsLossOptions().weight(w.clone()).pos_weight(w.clone())),
      x2, x2.sigmoid());
  check_layer(nn::NLLLoss(nn::NLLLossOptions().weight(w.clone())), x2, ids);
  check_layer(nn::CrossEntropyLoss(nn::CrossEntropyLossOptions().weight(w.clone())), x2, ids);
  check_layer(nn::MultiMarginLoss(nn::MultiMarginLossOptions().weight(w.clone())), x2 / 10, ids);
  check_layer(nn::MultiLabelSoftMarginLoss(nn::MultiLabelSoftMarginLossOptions().weight(w.clone())),
              x2, x2.sigmoid());
}

TEST(StockLayers, ContainersOfParametersAreReboundAndUnusedTensorsRefused) {
  nn::ParameterList list(floats({1}), floats({2}));
  NamedMemberAccessor(*list).set_tensor("[-1]", floats({3}));
  EXPECT_TRUE(same(list->at(1), floats({3})));
  nn::MultiheadAttention attention(2, 1);
  EXPECT_ERROR(set_tensor(*attention, "q_proj_weight", torch::ones({2, 2})),
               "no member that forward reads");
}

}  // namespace
}  // namespace torchtap
