// Links //hooks:core alone, so nothing is interposed.

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/rnn.h>

#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

TEST(Core, RefusesAStockLayerWithTheRemedy) {
  nn::Linear layer(1, 1);
  EXPECT_ERROR(register_forward_hook(*layer, [](Call&) {}), "tt::Hooked<torch::nn::Linear>");
}

TEST(Core, RefusesAHookedLayerThatIsOnlyCalledThroughItsBase) {
  const Hooked<nn::Tanh> hooked;
  nn::TanhImpl& base = *hooked.ptr();
  base.forward(torch::ones({1}));
  EXPECT_ERROR(register_forward_hook(base, [](Call&) {}), "never calls its forward through");
}

TEST(Core, HookedKeepsDefaultArgumentsAndParameterNames) {
  Hooked<nn::LSTM> lstm(2, 3);
  size_t outputs = 0;
  const HookHandle hook =
      register_forward_hook(*lstm, [&](Call& c) { outputs += c.num_outputs(); });
  const Tensor x = torch::rand({4, 1, 2});
  const auto [y, state] = lstm(x);
  lstm->forward(x, state);
  EXPECT_EQ(outputs, 6);
  EXPECT_EQ(lstm->named_parameters().keys(), nn::LSTM(2, 3)->named_parameters().keys());
}

}  // namespace
}  // namespace torchtap
