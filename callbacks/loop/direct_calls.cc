#include "torchtap/callbacks/loop/direct_calls.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "torchtap/base/libtorch/torch_calls.h"

namespace torchtap::internal {
namespace {

constexpr unsigned kAllKinds = ~0U;

constinit CallFilter* call_filter = nullptr;  // It is set before main.
constinit std::atomic<bool> has_offered = false;

// A bit for each kind of call that is not offered now.
constinit thread_local unsigned unoffered_kinds = 0;
// Stays readable while the thread ends, when a destructor may still call LibTorch.
constinit thread_local bool has_listeners = false;

struct Listeners {
  ~Listeners() { has_listeners = false; }
  std::vector<std::weak_ptr<DirectCallListener>> all;
};
thread_local Listeners listeners;

void pass_on(const TrainingCall& call, size_t next, absl::FunctionRef<void()> original) {
  for (; has_listeners && next < listeners.all.size(); ++next) {
    if (const auto listener = listeners.all[next].lock())
      return listener->on_direct_call(call, [&] { pass_on(call, next + 1, original); });
  }
  original();
}

}  // namespace

at::Tensor scaled_gradient(const at::Tensor& root, const at::Tensor& gradient, double scale) {
  // Without a gradient, backward refuses a root of several elements, and must go on doing so.
  if (scale == 1 || (!gradient.defined() && root.numel() != 1)) return gradient;
  return (gradient.defined() ? gradient : root.new_ones(root.sizes())).mul(scale);
}

void listen_to_direct_calls(const std::shared_ptr<DirectCallListener>& listener) {
  auto& all = listeners.all;
  if (std::ranges::any_of(all, [&](const auto& each) { return each.lock() == listener; })) return;
  // No entry moves, since a call may be on its way through them.
  const auto free = std::ranges::find_if(all, [](const auto& each) { return each.expired(); });
  (free == all.end() ? all.emplace_back() : *free) = listener;
  has_listeners = true;
}

void offer(const TrainingCall& call, absl::FunctionRef<void()> original) {
  const unsigned kind = 1U << call.kind;
  if ((!has_listeners && call_filter == nullptr) || (unoffered_kinds & kind) != 0)
    return original();
  has_offered.store(true, std::memory_order_relaxed);
  const absl::Cleanup done = [before = std::exchange(unoffered_kinds, unoffered_kinds | kind)] {
    unoffered_kinds = before;
  };
  if (call_filter == nullptr) return pass_on(call, 0, original);
  call_filter(call, [&](const TrainingCall& filtered) { pass_on(filtered, 0, original); });
}

bool offers_steps_of(const torch::optim::Optimizer& optimizer) {
  return has_offered.load(std::memory_order_relaxed) && is_stock(optimizer);
}

bool offers_losses() { return has_listeners && unoffered_kinds != kAllKinds; }

void offer(const LossCall& call) {
  for (size_t i = 0; i < listeners.all.size();
       ++i) {  // NOLINT(modernize-loop-convert): it may grow.
    if (const auto listener = listeners.all[i].lock()) listener->on_loss(call);
  }
}

const Context* context_of_this_thread() {
  std::pair<const Context*, uint64_t> latest = {nullptr, 0};
  for (size_t i = 0; has_listeners && i < listeners.all.size(); ++i) {
    const auto listener = listeners.all[i].lock();
    const auto found = listener ? listener->context_and_recency() : latest;
    if (found.first != nullptr && found.second >= latest.second) latest = found;
  }
  return latest.first;
}

void set_call_filter(CallFilter* filter) { call_filter = filter; }

UnofferedCalls::UnofferedCalls() : before_(std::exchange(unoffered_kinds, kAllKinds)) {}
UnofferedCalls::~UnofferedCalls() { unoffered_kinds = before_; }

}  // namespace torchtap::internal
