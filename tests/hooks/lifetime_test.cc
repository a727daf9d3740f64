#include <atomic>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include <torch/nn/modules/container/sequential.h>

#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

struct Echo : nn::Module {
  int forward(int x) {
    TORCHTAP_HOOK_POINT(x);
    return x;
  }
};

HookHandle count(nn::Module& module, int& calls) {
  return register_forward_hook(module, [&calls](Call&) { ++calls; });
}

TEST(HookHandle, RemovesOnceAndFreesTheCallable) {
  Echo echo;
  auto calls = std::make_shared<int>(0);
  HookHandle handle = register_forward_hook(echo, [calls](Call&) { ++*calls; });
  HookHandle moved = std::move(handle);
  echo.forward(0);
  moved.remove();
  moved.remove();
  echo.forward(0);
  EXPECT_EQ(*calls, 1);
  EXPECT_EQ(calls.use_count(), 1);
}

TEST(HookHandle, ReleaseKeepsTheHookAndDestructionDoesNot) {
  Echo echo;
  int kept = 0;
  int dropped = 0;
  count(echo, kept).release();
  {
    const HookHandle both = count(echo, dropped) + count(echo, dropped);
  }
  echo.forward(0);
  EXPECT_EQ(kept, 1);
  EXPECT_EQ(dropped, 0);
}

TEST(HookHandle, PausesNest) {
  Echo echo;
  int calls = 0;
  HookHandle handle = count(echo, calls);
  handle.pause();
  handle.pause();
  handle.resume();
  echo.forward(0);
  EXPECT_EQ(calls, 0);
  handle.resume();
  echo.forward(0);
  EXPECT_EQ(calls, 1);
  EXPECT_ERROR(handle.resume(), "not paused");
}

TEST(HookHandle, AHookMayRemoveItselfAndAddAnother) {
  Echo echo;
  int once = 0;
  int later = 0;
  int added = 0;
  HookHandle self;
  HookHandle other;
  self = register_forward_hook(echo, [&](Call&) {
    self.remove();
    other = count(echo, added);
    ++once;
  });
  const HookHandle after = count(echo, later);
  echo.forward(0);
  echo.forward(0);
  EXPECT_THAT((std::vector{once, later, added}), ElementsAre(1, 2, 1));
}

TEST(Lifetime, ANewModuleAtTheSameAddressHasNoHooks) {
  std::optional<Echo> place(std::in_place);
  int old_calls = 0;
  int new_calls = 0;
  HookHandle outlives = count(*place, old_calls);
  HookRegistry::of(*place).add("old", std::make_shared<ModelHook>());
  Echo copy = *place;
  copy.forward(0);
  place.emplace(copy);
  place->forward(0);
  EXPECT_TRUE(HookRegistry::of(*place).names().empty());
  const HookHandle fresh = count(*place, new_calls);
  outlives.remove();
  place->forward(0);
  EXPECT_EQ(old_calls, 0);
  EXPECT_EQ(new_calls, 1);
}

TEST(Lifetime, AHookAttachedInTheConstructorFires) {
  struct SelfHooking : nn::Module {
    SelfHooking() : handle(count(*this, calls)) {}
    void forward() { TORCHTAP_HOOK_POINT(); }
    int calls = 0;
    HookHandle handle;
  };
  const auto module = std::make_shared<SelfHooking>();
  module->forward();
  EXPECT_EQ(module->calls, 1);
}

TEST(Lifetime, ReleasedHooksOfDeadModulesAreFreed) {
  const auto token = std::make_shared<int>();
  for (int i = 0; i < 2000; ++i) {
    const auto echo = std::make_shared<Echo>();
    register_forward_hook(*echo, [token](Call&) {}).release();
  }
  EXPECT_LT(token.use_count(), 100);
}

TEST(Lifetime, ABackwardHookOutlivesItsModuleSafely) {
  nn::Linear layer = scale_by(2);
  const HookHandle hook = register_backward_hook(*layer, [](BackwardCall& c) { c.module(); });
  const Tensor y = layer(floats({1}));
  layer = nullptr;
  EXPECT_ERROR(y.backward(), "Linear", "destroyed");
}

TEST(Threads, RunOneModelWhileAnotherAttachesAndRemoves) {
  nn::Linear layer = scale_by(2);
  nn::Sequential model(layer, scale_by(3));
  std::atomic<int> steady_calls = 0;
  const HookHandle steady = register_forward_hook(*model, [&](Call&) { ++steady_calls; });
  std::atomic<int> running = 3;
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int t = 0; t < 3; ++t) {
    threads.emplace_back([&] {
      const Tensor x = floats({1});
      for (int i = 0; i < 2000; ++i) EXPECT_EQ(model->forward(x).item<float>(), 6);
      --running;
    });
  }
  while (running > 0) {
    const auto heap = std::make_shared<std::atomic<int>>();
    HookHandle hooks = register_around_hook(*layer, [heap](Call& call) {
      call.proceed();
      ++*heap;
    });
    hooks += register_forward_pre_hook(kAllModules, [heap](Call&) { ++*heap; });
    hooks += register_backward_hook(*layer, [heap](BackwardCall&) { ++*heap; });
    hooks.pause();
    hooks.resume();
  }
  EXPECT_EQ(steady_calls, 6000);
}

}  // namespace
}  // namespace torchtap
