#include <dlfcn.h>
#include <link.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include <torch/nn/modules.h>

#include "re2/re2.h"
#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/support.h"
#include "torchtap/tree/known_classes.h"

namespace torchtap {
namespace {

template <typename Result>
std::vector<Tensor> tensors_in(Result result) {
  internal::TensorRefs found;
  internal::collect_tensors(result, found);
  std::vector<Tensor> tensors;
  for (const Tensor* tensor : found) tensors.push_back(*tensor);
  return tensors;
}

// The layers whose entry points libtorch_cpu exports, each with the mangled names of those.
std::map<std::string, std::vector<std::string>> exported_layers() {
  link_map* library = nullptr;
  dlinfo(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD), RTLD_DI_LINKMAP,
         static_cast<void*>(&library));
  std::map<int64_t, const char*> table;
  for (const ElfW(Dyn)* entry = library->l_ld; entry->d_tag != DT_NULL; ++entry) {
    table[entry->d_tag] = reinterpret_cast<const char*>(entry->d_un.d_ptr);  // NOLINT
  }
  // The string table directly follows the symbols.
  const auto* end = reinterpret_cast<const ElfW(Sym)*>(table.at(DT_STRTAB));
  const RE2 entry_point(
      R"(torch::nn::(?:\w+<\w+, torch::nn::)?(\w+)Impl>?::(?:forward(?:_with_\w+)?|_check_input_dim)\(.*)");
  std::map<std::string, std::vector<std::string>> layers;
  for (const auto* s = reinterpret_cast<const ElfW(Sym)*>(table.at(DT_SYMTAB)); s < end; ++s) {
    const std::string name = table.at(DT_STRTAB) + s->st_name;
    if (!name.starts_with("_ZN5torch2nn") && !name.starts_with("_ZNK5torch2nn")) continue;
    std::string layer;
    if (RE2::FullMatch(c10::demangle(name.c_str()), entry_point, &layer))
      layers[layer].push_back(name);
  }
  return layers;
}

class StockLayers : public ::testing::Test {
 protected:
  void check_call(nn::Module& layer, const std::function<std::vector<Tensor>()>& call) {
    const std::string name = internal::class_name(typeid(layer));
    SCOPED_TRACE(name);
    checked_.insert(name);
    torch::manual_seed(1);
    const std::vector<Tensor> expected = call();

    std::string order;
    std::vector<Tensor> seen;
    const HookHandle hooks = register_forward_pre_hook(layer, [&](Call&) { order += "<"; }) +
                             register_forward_hook(layer, [&](Call& c) {
                               order += ">";
                               for (size_t i = 0; i < c.num_outputs(); ++i)
                                 seen.push_back(c.output(i));
                             });
    torch::manual_seed(1);
    const std::vector<Tensor> actual = call();
    EXPECT_EQ(order, "<>");
    ASSERT_FALSE(expected.empty());
    ASSERT_EQ(seen.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(same(actual[i], expected[i]));
      EXPECT_TRUE(same(seen[i], expected[i]));
    }
  }

  template <typename Layer, typename... Args>
  void check(Layer layer, const Args&... args) {
    check_call(*layer, [&] { return tensors_in(layer->forward(args...)); });
  }

  template <typename Layer>
  void check_pool(Layer layer, const Tensor& x) {
    check(layer, x);
    check_call(*layer, [&] { return tensors_in(layer->forward_with_indices(x)); });
  }

  template <typename Layer>
  void check_recurrent(Layer layer, const Tensor& x) {
    check(layer, x);
    const auto packed = nn::utils::rnn::pack_padded_sequence(x, torch::tensor({4, 3, 2, 1}));
    check_call(*layer, [&] { return tensors_in(layer->forward_with_packed_input(packed)); });
  }

  std::set<std::string> checked_;
};

TEST_F(StockLayers, EveryLayerFiresOnceAndKeepsItsOutput) {
  const std::vector<Tensor> x = {torch::rand({4, 4}), torch::rand({4, 4, 4}),
                                 torch::rand({4, 4, 4, 4}), torch::rand({4, 4, 4, 4, 4})};
  const Tensor other = torch::rand({4, 4});
  const Tensor labels = torch::arange(4);
  const auto distinct = [](const Tensor& like) {
    return torch::arange(like[0][0].numel()).view_as(like[0][0]).expand_as(like).contiguous();
  };
  const auto encoder_layer = nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(8);
  const auto decoder_layer = nn::TransformerDecoderLayerOptions(4, 2).dim_feedforward(8);

  check(nn::Flatten(), x[1]);
  check(nn::Identity(), x[1]);
  check(nn::Sigmoid(), x[1]);
  check(nn::LogSigmoid(), x[1]);
  check(nn::Softplus(), x[1]);
  check(nn::Softsign(), x[1]);
  check(nn::Softshrink(), x[1]);
  check(nn::Hardshrink(), x[1]);
  check(nn::Tanhshrink(), x[1]);
  check(nn::Tanh(), x[1]);
  check(nn::GLU(), x[1]);
  check(nn::GELU(), x[1]);
  check(nn::Mish(), x[1]);
  check(nn::SiLU(), x[1]);
  check(nn::PReLU(), x[1]);
  check(nn::AlphaDropout(), x[1]);
  check(nn::FeatureAlphaDropout(), x[1]);
  check(nn::ReLU(), x[1]);
  check(nn::ReLU6(), x[1]);
  check(nn::RReLU(), x[1]);
  check(nn::LeakyReLU(), x[1]);
  check(nn::ELU(), x[1]);
  check(nn::CELU(), x[1]);
  check(nn::SELU(), x[1]);
  check(nn::Hardtanh(), x[1]);
  check(nn::Dropout(), x[1]);
  check(nn::Softmax(1), x[0]);
  check(nn::Softmin(1), x[0]);
  check(nn::LogSoftmax(1), x[0]);
  check(nn::Softmax2d(), x[2]);
  check(nn::Dropout2d(), x[2]);
  check(nn::Dropout3d(), x[3]);
  check(nn::Threshold(0.1, 2.0), x[0]);
  check(nn::Functional(torch::tanh), x[0]);
  check(nn::Linear(4, 2), x[0]);
  check(nn::Bilinear(4, 4, 2), x[0], x[0]);
  check(nn::Unflatten(1, std::vector<int64_t>{2, 2}), x[0]);
  check(nn::Unfold(2), x[2]);
  check(nn::Fold(nn::FoldOptions({3, 3}, {2, 2})), x[1]);
  check(nn::Upsample(nn::UpsampleOptions().size(std::vector<int64_t>{8})), x[1]);
  check(nn::PixelShuffle(2), x[2]);
  check(nn::PixelUnshuffle(2), x[2]);
  check(nn::Embedding(4, 2), labels);
  check(nn::EmbeddingBag(4, 2), labels.view({2, 2}));
  check(nn::GroupNorm(2, 4), x[1]);
  check(nn::LayerNorm(nn::LayerNormOptions({4})), x[1]);
  check(nn::LocalResponseNorm(2), x[2]);
  check(nn::CrossMapLRN2d(3), x[2]);
  check(nn::Conv1d(4, 2, 3), x[1]);
  check(nn::ConvTranspose1d(4, 2, 3), x[1]);
  check(nn::BatchNorm1d(4), x[1]);
  check(nn::InstanceNorm1d(4), x[1]);
  check(nn::AvgPool1d(2), x[1]);
  check(nn::AdaptiveAvgPool1d(2), x[1]);
  check(nn::LPPool1d(2, 2), x[1]);
  check_pool(nn::MaxPool1d(2), x[1]);
  check_pool(nn::AdaptiveMaxPool1d(2), x[1]);
  check(nn::MaxUnpool1d(2), x[1], distinct(x[1]));
  check(nn::ZeroPad1d(1), x[1]);
  check(nn::ReflectionPad1d(1), x[1]);
  check(nn::ReplicationPad1d(1), x[1]);
  check(nn::ConstantPad1d(1, 0.5), x[1]);
  check(nn::Conv2d(4, 2, 3), x[2]);
  check(nn::ConvTranspose2d(4, 2, 3), x[2]);
  check(nn::BatchNorm2d(4), x[2]);
  check(nn::InstanceNorm2d(4), x[2]);
  check(nn::AvgPool2d(2), x[2]);
  check(nn::AdaptiveAvgPool2d(2), x[2]);
  check(nn::LPPool2d(2, 2), x[2]);
  check_pool(nn::MaxPool2d(2), x[2]);
  check_pool(nn::AdaptiveMaxPool2d(2), x[2]);
  check_pool(nn::FractionalMaxPool2d(nn::FractionalMaxPool2dOptions(2).output_size(2)), x[2]);
  check(nn::MaxUnpool2d(2), x[2], distinct(x[2]));
  check(nn::ZeroPad2d(1), x[2]);
  check(nn::ReflectionPad2d(1), x[2]);
  check(nn::ReplicationPad2d(1), x[2]);
  check(nn::ConstantPad2d(1, 0.5), x[2]);
  check(nn::Conv3d(4, 2, 3), x[3]);
  check(nn::ConvTranspose3d(4, 2, 3), x[3]);
  check(nn::BatchNorm3d(4), x[3]);
  check(nn::InstanceNorm3d(4), x[3]);
  check(nn::AvgPool3d(2), x[3]);
  check(nn::AdaptiveAvgPool3d(2), x[3]);
  check(nn::LPPool3d(2, 2), x[3]);
  check_pool(nn::MaxPool3d(2), x[3]);
  check_pool(nn::AdaptiveMaxPool3d(2), x[3]);
  check_pool(nn::FractionalMaxPool3d(nn::FractionalMaxPool3dOptions(2).output_size(2)), x[3]);
  check(nn::MaxUnpool3d(2), x[3], distinct(x[3]));
  check(nn::ZeroPad3d(1), x[3]);
  check(nn::ReflectionPad3d(1), x[3]);
  check(nn::ReplicationPad3d(1), x[3]);
  check(nn::ConstantPad3d(1, 0.5), x[3]);
  check(nn::CosineSimilarity(), x[0], other);
  check(nn::PairwiseDistance(), x[0], other);
  check(nn::L1Loss(), x[0], other);
  check(nn::MSELoss(), x[0], other);
  check(nn::BCELoss(), x[0], other);
  check(nn::BCEWithLogitsLoss(), x[0], other);
  check(nn::PoissonNLLLoss(), x[0], other);
  check(nn::KLDivLoss(), x[0], other);
  check(nn::HuberLoss(), x[0], other);
  check(nn::SmoothL1Loss(), x[0], other);
  check(nn::SoftMarginLoss(), x[0], other);
  check(nn::MultiLabelSoftMarginLoss(), x[0], other);
  check(nn::HingeEmbeddingLoss(), x[0], other);
  check(nn::NLLLoss(), x[0], labels);
  check(nn::CrossEntropyLoss(), x[0], labels);
  check(nn::MultiMarginLoss(), x[0], labels);
  check(nn::MultiLabelMarginLoss(), x[0], labels.expand({4, 4}));
  check(nn::MarginRankingLoss(), x[0], other, x[0]);
  check(nn::TripletMarginLoss(), x[0], other, x[0]);
  check(nn::TripletMarginWithDistanceLoss(), x[0], other, x[0]);
  check(nn::CosineEmbeddingLoss(), x[0], other, torch::ones(4));
  check(nn::CTCLoss(), x[1], torch::ones({4, 1}, torch::kLong), labels * 0 + 4, labels * 0 + 1);
  check(nn::AdaptiveLogSoftmaxWithLoss(4, 4, std::vector<int64_t>{2}), x[0], labels);
  check(nn::RNNCell(4, 2), x[0]);
  check_recurrent(nn::RNN(4, 2), x[1]);
  check(nn::GRUCell(4, 2), x[0]);
  check_recurrent(nn::GRU(4, 2), x[1]);
  check(nn::LSTMCell(4, 2), x[0]);
  check_recurrent(nn::LSTM(4, 2), x[1]);
  check(nn::MultiheadAttention(4, 2), x[1], x[1], x[1]);
  check(nn::TransformerEncoderLayer(encoder_layer), x[1]);
  check(nn::TransformerDecoderLayer(decoder_layer), x[1], x[1]);
  check(nn::TransformerEncoder(nn::TransformerEncoderOptions(encoder_layer, 2)), x[1]);
  check(nn::TransformerDecoder(nn::TransformerDecoderOptions(decoder_layer, 2)), x[1], x[1]);
  check(nn::Transformer(nn::TransformerOptions(4, 2, 1, 1).dim_feedforward(8)), x[1], x[1]);

  for (const auto& [layer, symbols] : exported_layers()) {
    EXPECT_TRUE(checked_.contains(layer)) << layer << " is exported, but not called above";
  }
}

TEST(Interposition, CoversEverySymbolThatLibTorchExports) {
  const auto layers = exported_layers();
  EXPECT_GT(layers.size(), 100);
  for (const auto& [layer, symbols] : layers) {
    EXPECT_TRUE(internal::is_known_class(layer)) << layer;
    for (const std::string& symbol : symbols) {
      Dl_info owner{};
      dladdr(dlsym(RTLD_DEFAULT, symbol.c_str()), &owner);
      EXPECT_THAT(owner.dli_fname, ::testing::Not(HasSubstr("libtorch"))) << symbol;
    }
  }
}

TEST(Interposition, ReachesCallsInsideLibTorch) {
  nn::Transformer model(nn::TransformerOptions(4, 2, 1, 1).dim_feedforward(8));
  const Selection all = select_all(*model);
  ActivationCache cache;
  const HookHandle capturing = capture(all, cache);
  model(torch::rand({3, 2, 4}), torch::rand({3, 2, 4}));
  EXPECT_GT(cache.size(), 20);
  for (const auto& [path, module] : all.hookable()) EXPECT_EQ(cache.calls(path), 1) << path;
}

TEST(Interposition, AttentionsOutputProjectionIsNeverSilentlyHooked) {
  nn::TransformerEncoderLayer layer(4, 2);
  EXPECT_THAT(select(*layer, "Linear").hookable().paths(), ElementsAre("linear1", "linear2"));
  EXPECT_ERROR(select(*layer, "#out_proj").hookable(), "self_attn.out_proj", "never calls it");
  const HookHandle hook = register_forward_hook(*layer->self_attn->out_proj, [](Call&) {});
  EXPECT_ERROR(layer(torch::rand({3, 2, 4})), "out_proj", "cannot fire");
}

TEST(NormLayers, HooksLeaveRunningStatisticsAsTheyWouldBe) {
  const auto options = nn::BatchNormOptions(2).momentum(std::nullopt);
  nn::BatchNorm1d plain(options);
  nn::BatchNorm1d hooked(options);
  const HookHandle hook =
      register_forward_pre_hook(*hooked, [](Call& c) { c.set_input(0, c.input(0) * 2); });
  for (int i = 0; i < 3; ++i) {
    const Tensor x = torch::randn({5, 2});
    EXPECT_TRUE(same(hooked(x), plain(x * 2)));
  }
  EXPECT_TRUE(same(hooked->running_var, plain->running_var));
  EXPECT_EQ(hooked->num_batches_tracked.item<int>(), 3);
}

TEST(NormLayers, ASkippedCallIsNotCounted) {
  nn::BatchNorm1d norm(2);
  const HookHandle hook = register_around_hook(*norm, [](Call& c) { c.set_output(0, c.input(0)); });
  norm(torch::randn({5, 2}));
  EXPECT_EQ(norm->num_batches_tracked.item<int>(), 0);
}

TEST(NormLayers, AFailedCallLeavesNothingForTheNextOperator) {
  nn::BatchNorm1d norm(2);
  int calls = 0;
  const HookHandle hook =
      register_forward_hook(*norm, [&](Call&) { ++calls; }, HookOptions().always_call(true));
  const Tensor one_row = torch::ones({1, 2});
  EXPECT_ERROR(norm(one_row), "more than 1 value");
  EXPECT_ERROR(norm(torch::ones(2)), "expected 2D or 3D");
  EXPECT_EQ(calls, 2);
  nn::functional::batch_norm(one_row, torch::zeros(2), torch::ones(2));
  EXPECT_EQ(calls, 2);
}

TEST(NormLayers, UnbatchedInstanceNormShowsUnbatchedTensors) {
  nn::InstanceNorm1d norm(2);
  const Tensor x = torch::randn({2, 5});
  const Tensor expected = norm(x);
  const HookHandle hook = register_forward_hook(*norm, [&](Call& call) {
    EXPECT_TRUE(same(call.input(0), x));
    EXPECT_TRUE(same(call.output(0), expected));
    call.set_output(0, call.output(0) + 1);
  });
  EXPECT_TRUE(same(norm(x), expected + 1));
}

}  // namespace
}  // namespace torchtap
