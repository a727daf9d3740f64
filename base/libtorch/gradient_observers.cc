#include "torchtap/base/libtorch/gradient_observers.h"

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include "torchtap/base/libtorch/reliance.h"

namespace torchtap::internal {
namespace {

namespace autograd = torch::autograd;

class Observers {
 public:
  void add(const std::shared_ptr<GradientObserver>& observer, bool is_first = false) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(observers_, [](const auto& each) { return each.expired(); });
    observers_.insert(is_first ? observers_.begin() : observers_.end(), observer);
    may_have_any_ = true;
  }

  void notify(const at::Tensor& gradient) {
    if (!may_have_any_ || !gradient.defined()) return;
    c10::SmallVector<std::shared_ptr<GradientObserver>, 2> alive;
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& each : observers_) {
        if (auto observer = each.lock()) alive.push_back(std::move(observer));
      }
      if (alive.empty()) may_have_any_ = false;
    }
    for (const auto& observer : alive) (*observer)(gradient);
  }

 private:
  std::atomic<bool> may_have_any_ = false;  // Spares the lock between samples.
  std::mutex mutex_;
  std::vector<std::weak_ptr<GradientObserver>> observers_;
};

struct OnArrival final : autograd::FunctionPreHook, Observers {
  explicit OnArrival(uint32_t input_nr) : input_nr(input_nr) {}
  autograd::variable_list operator()(const autograd::variable_list& grads) override {
    notify(grads[input_nr]);
    return grads;
  }

  const uint32_t input_nr;
};

// A leaf has room for one such hook, so this one carries the hook that it found.
struct OnAccumulation final : autograd::PostAccumulateGradHook, Observers {
  void operator()(const at::Tensor& leaf) override {
    notify(leaf.grad());
    if (earlier) (*earlier)(leaf);
  }

  std::unique_ptr<autograd::PostAccumulateGradHook> earlier;
};

constinit std::mutex adding_hooks;

Observers& on_arrival(std::vector<std::unique_ptr<autograd::FunctionPreHook>>& hooks,
                      uint32_t input_nr) {
  for (const auto& hook : hooks) {
    auto* ours = dynamic_cast<OnArrival*>(hook.get());
    if (ours != nullptr && ours->input_nr == input_nr) return *ours;
  }
  return static_cast<OnArrival&>(*hooks.emplace_back(std::make_unique<OnArrival>(input_nr)));
}

Observers& on_arrival(const at::Tensor& leaf) {
  // The first `register_hook` on a leaf sets up its list of hooks, and removes all others. Doing
  // that now keeps a later one from removing ours.
  auto& hooks = autograd::impl::hooks(leaf);
  if (hooks.empty() && !autograd::impl::get_autograd_meta(leaf)->cpp_hooks_list_)
    autograd::impl::create_cpp_hook(leaf);
  return on_arrival(hooks, 0);
}

Observers& on_accumulation(const at::Tensor& leaf) {
  auto& slot = autograd::impl::post_acc_grad_hooks(leaf);
  if (dynamic_cast<OnAccumulation*>(slot.get()) == nullptr) {
    auto ours = std::make_unique<OnAccumulation>();
    ours->earlier = std::move(slot);
    slot = std::move(ours);
  }
  return static_cast<OnAccumulation&>(*slot);
}

}  // namespace

std::shared_ptr<void> observe_leaf(const at::Tensor& leaf, LeafEvent event,
                                   GradientObserver observer) {
  require(Reliance::kLeafHooks);
  auto shared = std::make_shared<GradientObserver>(std::move(observer));
  const std::scoped_lock lock(adding_hooks);
  autograd::impl::materialize_autograd_meta(leaf);
  (event == LeafEvent::kArrived ? on_arrival(leaf) : on_accumulation(leaf)).add(shared);
  return shared;
}

std::shared_ptr<void> observe_edge(const autograd::Edge& edge, GradientObserver observer) {
  auto shared = std::make_shared<GradientObserver>(std::move(observer));
  const std::scoped_lock lock(adding_hooks);
  on_arrival(edge.function->pre_hooks(), edge.input_nr).add(shared, /*is_first=*/true);
  return shared;
}

}  // namespace torchtap::internal
