#include "torchtap/callbacks/recorders/layer_timer.h"

#include <chrono>
#include <memory>
#include <optional>

#include "torchtap/base/libtorch/backward_pass.h"
#include "torchtap/hooks/intercept/call_state.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

using internal::CallState;
using internal::Sample;
using Clock = std::chrono::steady_clock;

// A call carries its own start, under the address of this timer's `owner`.
void start(CallState& call, const void* owner) {
  call.set_number(owner, Clock::now().time_since_epoch().count());
}

double seconds_since(int64_t start, Clock::time_point now) {
  return std::chrono::duration<double>(now.time_since_epoch() - Clock::duration(start)).count();
}

}  // namespace

HookHandle LayerTimer::attach(const Selection& chosen) {
  const auto owner = std::make_shared<char>();
  // The clock stops ahead of other recorders' hooks.
  const auto first = [](auto register_hook) {
    return [=](const Selection& modules, auto factory) {
      return register_hook(modules, factory, HookOptions().prepend(true));
    };
  };
  HookHandle hooks = on_each(chosen, register_forward_pre_hook, [&](size_t /*node*/) {
    return [owner](Call& call) { start(call.frame().lasting_state(), owner.get()); };
  });
  hooks += on_each(chosen, first(register_forward_hook), [&](size_t node) {
    return [owner, node, probe = probe()](Call& call) {
      const Clock::time_point now = Clock::now();
      const std::optional<int64_t> started = call.frame().lasting_state().number(owner.get());
      const std::shared_ptr<Sample> into = probe.sample();
      if (!into || !started) return;
      const auto [index, is_repeat] = into->number(node, call);
      if (!is_repeat)
        into->add_scalar({node, Direction::kForward, 0, static_cast<int32_t>(index), "seconds"},
                         seconds_since(*started, now));
    };
  });
  hooks += on_each(chosen, register_backward_pre_hook, [&](size_t /*node*/) {
    return [owner](BackwardCall& call) { start(call.state(), owner.get()); };
  });
  hooks += on_each(chosen, first(register_backward_hook), [&](size_t node) {
    return [owner, node, probe = probe()](BackwardCall& call) {
      const Clock::time_point now = Clock::now();
      const std::optional<int64_t> started = call.state().number(owner.get());
      const std::shared_ptr<Sample> into = probe.sample();
      if (!into || !started) return;
      const auto record = [into, started,
                           source = Source{node, Direction::kBackward, 0, into->number(node, call),
                                           "seconds"}](Clock::time_point end) {
        into->add_scalar(source, seconds_since(*started, end));
      };
      for (size_t i = 0; i < call.num_grad_inputs(); ++i) {
        if (call.grad_input(i).defined()) return record(now);
      }
      internal::at_end_of_backward([record] { record(Clock::now()); });
    };
  });
  return hooks;
}

}  // namespace torchtap
