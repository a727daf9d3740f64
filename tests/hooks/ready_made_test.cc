#include <optional>
#include <string>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>

#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

class ReadyMade : public ::testing::Test {
 protected:
  Tensor run(std::initializer_list<float> x) {
    return net_->forward(floats(x).view({-1, 1})).flatten();
  }
  Selection at(const std::string& path) { return select_path(*net_, path); }
  Tensor cached(const std::string& path) { return cache_.at(path).flatten(); }

  nn::Sequential net_{scale_by(1), nn::ReLU(nn::ReLUOptions(true)), scale_by(3)};
  ActivationCache cache_;
};

TEST_F(ReadyMade, ACaptureIsSafeFromInPlaceChanges) {
  const HookHandle hooks =
      capture(at("0"), cache_) + capture(at("1"), cache_, TapOptions().site(Site::kInput));
  run({-1, 2});
  EXPECT_TRUE(same(cached("0"), floats({-1, 2})));
  run({1, -4});
  EXPECT_TRUE(same(cached("1"), floats({1, -4})));
  EXPECT_FALSE(cached("0").requires_grad());
  EXPECT_ERROR(cache_.at("2"), "nothing for '2'");
}

TEST_F(ReadyMade, CapturesGradientsOnEitherSide) {
  const HookHandle hooks = capture(at("0"), cache_, TapOptions().site(Site::kGradOutput)) +
                           capture(at("2"), cache_, TapOptions().site(Site::kGradInput));
  run({-1, 2}).sum().backward();
  EXPECT_TRUE(same(cached("0"), floats({0, 3})));
  EXPECT_TRUE(same(cached("2"), floats({3, 3})));
  const HookHandle clash = capture(at("0"), cache_);
  EXPECT_ERROR(run({1}), "another site");
}

TEST_F(ReadyMade, TransformsAndKeepsTheGraphOnRequest) {
  const HookHandle hook = capture(
      at("0"), cache_,
      TapOptions().keep_graph(true).to_cpu(true).transform([](auto& t) { return t.mul_(5); }));
  EXPECT_TRUE(same(run({2}), floats({6})));
  cache_.at("0").backward();
  EXPECT_EQ(net_->parameters()[0].grad().item<float>(), 10);
}

TEST_F(ReadyMade, KeepsFewCallsUnlessAskedForHistory) {
  ActivationCache history(ActivationCache::kWholeHistory);
  const HookHandle hooks = capture(at("0"), cache_) + capture(at("0"), history);
  run({0});
  const c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> first(
      cache_.at("0").getIntrusivePtr());
  for (int i = 1; i < 20; ++i) run({static_cast<float>(i)});
  EXPECT_TRUE(first.expired());
  EXPECT_EQ(cache_.at("0", 18).item<int>(), 18);
  EXPECT_EQ(history.at("0", 1).item<int>(), 1);
  EXPECT_ERROR(cache_.at("0", 1), "kWholeHistory");
  EXPECT_ERROR(cache_.at("0", 20), "20 time(s)");
}

TEST_F(ReadyMade, SetsAValueThatLaterChangesDoNotReach) {
  const Tensor value = floats({-1, 2}).view({2, 1});
  HookHandle hook = set_activation(at("0"), value);
  EXPECT_TRUE(same(run({9, 9}), floats({0, 6})));
  EXPECT_TRUE(same(value.flatten(), floats({-1, 2})));
  EXPECT_ERROR(run({9, 9, 9}), "'0'", "[3, 1]", "[2, 1]");
  hook = set_activation(at("2"), floats({0}), TapOptions().site(Site::kGradOutput));
  run({1}).backward();
  EXPECT_EQ(net_->parameters()[0].grad().item<float>(), 0);
}

TEST_F(ReadyMade, AProxyIsResolvedLateAndCanBeRedirected) {
  std::optional<ActivationCache> other(std::in_place);
  const CacheRef target = cache_;
  HookHandle capturing = capture(at("0"), target);
  run({1});
  target.point_at(*other);
  run({2});
  capturing.remove();
  const HookHandle patching = set_activation(at("0"), CacheProxy{target});
  EXPECT_TRUE(same(run({9}), floats({6})));
  other.reset();
  EXPECT_ERROR(run({9}), "was destroyed");
  target.point_at(cache_);
  EXPECT_TRUE(same(run({9}), floats({3})));
}

TEST_F(ReadyMade, RunsOnlyAsFarAsALayer) {
  std::string log;
  const HookHandle reading = read_activation(at("[:]"), [&](auto& path, auto&) { log += path; });
  EXPECT_TRUE(same(run_until(*net_, "1", [&] { run({-1, 2}); }).flatten(), floats({0, 2})));
  run({1});
  EXPECT_EQ(log, "01012");
  EXPECT_ERROR(run_until(*net_, "1", [] {}), "without reaching '1'");
  const HookHandle stop = stop_at(at("2"));
  EXPECT_THROW(run({1}), EarlyStop);
}

}  // namespace
}  // namespace torchtap
