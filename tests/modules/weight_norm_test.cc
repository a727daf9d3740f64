#include <sstream>
#include <thread>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/rnn.h>
#include <torch/optim/sgd.h>
#include <torch/serialize.h>

#include "torchtap/accessor/accessor.h"
#include "torchtap/modules/modules.h"
#include "torchtap/tests/reference/reference.h"

namespace torchtap {
namespace {

using Normalize = std::function<void(nn::Module&)>;

template <typename M>
void compare_with_pytorch(const std::string& name, M module, const Normalize& normalize,
                          at::IntArrayRef shape) {
  normalize(*module);
  module->to(torch::kDouble);
  for (const auto& item : NamedMemberAccessor(*module).named_tensors())
    item->detach().copy_(pattern(item.key(), item->sizes()));
  torch::optim::SGD optimizer(module->parameters(), 0.05);
  for (int step = 0; step < 4; ++step) {
    module->train(step < 3);
    optimizer.zero_grad();
    const Tensor output = first_tensor(module(pattern("x", shape)));
    output.square().mean().backward();
    std::vector<Tensor> gradients;
    for (const Tensor& parameter : module->parameters())
      gradients.push_back(parameter.grad().flatten());
    EXPECT_TRUE(matches_pytorch(c10::str(name, "/", step, "/output"), output));
    EXPECT_TRUE(matches_pytorch(c10::str(name, "/", step, "/gradients"), torch::cat(gradients)));
    optimizer.step();
  }
}

const std::map<std::string, Normalize>& kinds() {
  static const std::map<std::string, Normalize> all = {
      {"weight", [](nn::Module& m) { weight_norm(m); }},
      {"spectral", [](nn::Module& m) { spectral_norm(m); }}};
  return all;
}

TEST(Normalization, MatchesPyTorchOverSeveralSteps) {
  for (const auto& [kind, normalize] : kinds()) {
    compare_with_pytorch(kind + "/linear", nn::Linear(3, 4), normalize, {2, 3});
    compare_with_pytorch(kind + "/conv", nn::Conv2d(2, 3, 2), normalize, {1, 2, 3, 3});
    compare_with_pytorch(kind + "/transposed", nn::ConvTranspose1d(2, 3, 2), normalize, {1, 2, 3});
  }
  compare_with_pytorch(
      "weight/gru", nn::GRU(3, 4),
      [](nn::Module& m) { weight_norm(m, WeightNormOptions().name("weight_hh_l0")); }, {5, 2, 3});
}

TEST(Normalization, SurvivesSaveAndLoadAndThreads) {
  for (const auto& [kind, normalize] : kinds()) {
    nn::Linear a(3, 4);
    nn::Linear b(3, 4);
    for (const nn::Linear& each : {a, b}) normalize(*each.ptr());
    const Tensor x = torch::randn({3});
    (a(x) + a(x)).sum().backward();
    std::stringstream file;
    torch::save(a, file);
    torch::load(b, file);
    a->eval();
    b->eval();
    const auto run = [&] {
      for (int i = 0; i < 200; ++i) ASSERT_TRUE(same(a(x), b(x)));
    };
    const std::jthread other(run);
    run();
  }
}

TEST(WeightNorm, ScalesTheDirectionAndIsRemoved) {
  nn::Linear fc(nn::LinearOptions(2, 1).bias(false));
  fc->weight.detach().copy_(floats({3, 4}));
  const Normalization norm = weight_norm(*fc);
  EXPECT_THAT(fc->named_parameters().keys(), ElementsAre("weight_g", "weight_v"));
  set_tensor(*fc, "weight_g", torch::full({1, 1}, 10.0, torch::requires_grad()));
  for (int step = 0; step < 2; ++step) {
    fc->zero_grad();
    fc(floats({1, 0})).backward();
    EXPECT_TRUE(close(fc->weight[0], floats({6, 8})));
    EXPECT_TRUE(close(get_tensor(*fc, "weight_g").grad()[0], floats({0.6})));
    EXPECT_TRUE(close(get_tensor(*fc, "weight_v").grad()[0], floats({1.28, -0.96})));
  }
  EXPECT_TRUE(close(functional_call(*fc, {{"weight_g", torch::ones({1, 1})}}, floats({1, 0})),
                    floats({0.6})));
  EXPECT_TRUE(close(fc->weight[0], floats({6, 8})));
  norm.remove();
  EXPECT_TRUE(fc->parameters().size() == 1 && fc->parameters()[0].is_same(fc->weight));
  EXPECT_TRUE(fc->weight.is_leaf() && fc->weight.requires_grad());
  EXPECT_TRUE(close(fc(floats({0, 1})), floats({8})));
  EXPECT_ERROR(norm.remove(), "no weight_norm");
}

TEST(SpectralNorm, ReachesAUnitSingularValue) {
  torch::manual_seed(0);
  nn::Linear fc(5, 4);
  spectral_norm(*fc, SpectralNormOptions().n_power_iterations(200));
  EXPECT_THAT(fc->named_buffers().keys(), ElementsAre("weight_u", "weight_v"));
  fc(torch::ones({5}));
  remove_spectral_norm(*fc);
  EXPECT_NEAR(torch::linalg_svdvals(fc->weight)[0].item<float>(), 1, 1e-4);
  EXPECT_TRUE(fc->buffers().empty());
}

TEST(Normalization, RefusesWhatItCouldNotKeepUpToDate) {
  Box own;
  own.register_parameter("weight", floats({1}));
  EXPECT_ERROR(weight_norm(own), "TORCHTAP_MEMBERS");
  EXPECT_THAT(own.named_parameters().keys(), ElementsAre("weight"));
  nn::Linear fc(2, 2);
  EXPECT_ERROR(weight_norm(*fc, WeightNormOptions().dim(2)), "2 dimension");
  EXPECT_ERROR(weight_norm(*fc, WeightNormOptions().name("wieght")), "'weight'");
  weight_norm(*fc);
  EXPECT_ERROR(spectral_norm(*fc), "already has weight_norm");
  EXPECT_ERROR(remove_spectral_norm(*fc), "no spectral_norm");
}

}  // namespace
}  // namespace torchtap
