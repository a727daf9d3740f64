// Models that hookable_cc_library has built.

#include "tests/instrument/models.h"

#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

const Tensor kOne = floats({1});

// A hook adds 10 to the first output. So one call gives 12, and two would give 22.
template <typename M, typename Run>
::testing::AssertionResult is_one_call(M&& module, Run run) {
  const auto before = run(module).template item<float>();
  const auto hook =
      register_forward_hook(module, [](Call& call) { call.set_output(0, call.output(0) + 10); });
  const auto after = run(module).template item<float>();
  return ::testing::AssertionResult(before == 2 && after == 12) << before << ", then " << after;
}

template <typename M>
::testing::AssertionResult is_one_call(M&& module) {
  return is_one_call(module, [](auto& m) -> Tensor { return m.forward(kOne); });
}

TEST(Instrumented, EveryWayToWriteAMethodIsOneCall) {
  EXPECT_TRUE(is_one_call(zoo::OutOfClass()));
  EXPECT_TRUE(is_one_call(zoo::Template<Tensor, 2>()));
  EXPECT_TRUE(is_one_call(zoo::Overloads()));
  EXPECT_TRUE(is_one_call(zoo::Noisy()));
  EXPECT_TRUE(is_one_call(zoo::Overloads(), [](auto& m) { return m.forward(kOne, 2); }));
  EXPECT_TRUE(is_one_call(zoo::MemberTemplate(),
                          [](auto& m) { return m.template forward<1>(kOne, 3, -2); }));
  EXPECT_TRUE(is_one_call(zoo::Deduced(), [](auto& m) { return std::get<0>(m.forward(kOne)); }));
  EXPECT_TRUE(is_one_call(zoo::Awkward(), [](auto& m) {
    return m.forward(kOne.clone(), std::make_unique<int>(2), {}, nullptr,
                     [](int n) { return 2 * n; }, {1}, 0, {});
  }));
}

TEST(Instrumented, SubclassesAreOneCall) {
  const auto doubler = [] { return std::make_shared<zoo::Doubler>(); };
  EXPECT_TRUE(is_one_call(zoo::Doubler()));
  EXPECT_TRUE(is_one_call(zoo::CallsItsBase()));
  EXPECT_TRUE(is_one_call(zoo::CallsItsBase(), [](zoo::Doubler& m) { return m.forward(kOne); }));
  EXPECT_TRUE(is_one_call(zoo::Heir()));
  EXPECT_TRUE(is_one_call(zoo::TemplateHeir<zoo::Heir>()));
  EXPECT_TRUE(is_one_call(zoo::OwnLinear()));
  EXPECT_TRUE(is_one_call(zoo::ChainHeir(doubler())));
  EXPECT_TRUE(is_one_call(zoo::OwnChain(doubler())));
  EXPECT_TRUE(is_one_call(*Hooked<zoo::Overloads>()));
  zoo::LinearHeir linear;
  linear.weight.detach().fill_(1);
  linear.bias.detach().fill_(1);
  EXPECT_TRUE(is_one_call(linear));
  zoo::NormHeir norm;
  norm.bias.detach().fill_(2);
  EXPECT_TRUE(is_one_call(norm, [](auto& m) { return m.forward(torch::zeros({2, 1}))[0]; }));
  EXPECT_EQ(norm.num_batches_tracked.item<int64_t>(), 2);
  zoo::OnlyHolds holder;
  EXPECT_ERROR(register_forward_hook(holder, [](Call&) {}), "hookable_cc_library");
}

TEST(Instrumented, RecursionIsANewCallAndFurtherMethodsAreNamed) {
  std::vector<std::string> seen;
  const auto hook = register_forward_pre_hook(kAllModules, [&](Call& call) {
    seen.emplace_back(call.method());
    call.set_input(0, call.input(0) + 1);
  });
  EXPECT_TRUE(same(zoo::Recursive().forward(kOne, 1), floats({6})));
  EXPECT_TRUE(same(zoo::OutOfClass().encode(kOne), floats({4})));
  Tensor changed = kOne;
  zoo::Deduced().encode(changed);
  EXPECT_TRUE(same(changed, floats({4})));
  EXPECT_THAT(seen, ElementsAre("forward", "forward", "encode", "encode"));
}

TEST(Instrumented, LeavesAloneWhatIsNoModulesMethod) {
  const auto hook = register_forward_hook(kAllModules, [](Call&) { FAIL(); });
  EXPECT_EQ(zoo::forward(zoo::free::forward(zoo::Static::forward(0))), 6);
  EXPECT_EQ(zoo::Walker().forward(std::make_unique<int>(4)), 4);
  EXPECT_TRUE(zoo::Cursor().forward);
  EXPECT_TRUE(same(zoo::Twice::apply(kOne), floats({2})));
}

TEST(Instrumented, KeepsTheUsersFileAndLines) {
  zoo::OutOfClass module;
  module.forward(kOne);
  EXPECT_EQ(module.line, 5);
  EXPECT_THAT(zoo::OutOfClass::where(), ::testing::Pair("tests/instrument/models.cc", 12));
}

}  // namespace
}  // namespace torchtap
