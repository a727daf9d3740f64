#include "torchtap/callbacks/recorders/layer_timer.h"

#include "torchtap/callbacks/torch_calls.h"
#include "torchtap/hooks/register.h"

namespace torchtap {

void LayerTimer::start(size_t node, Direction direction) {
  const std::scoped_lock lock(mutex_);
  started_[{node, direction, std::this_thread::get_id()}].push_back(Clock::now());
}

void LayerTimer::stop(size_t node, Direction direction, bool at_end_of_backward) {
  const Clock::time_point now = Clock::now();
  const std::scoped_lock lock(mutex_);
  auto& stack = started_[{node, direction, std::this_thread::get_id()}];
  if (stack.empty()) return;
  const Clock::time_point start = stack.back();
  stack.pop_back();
  const auto into = collector();
  if (!into) return;
  const Source source = {node, direction, 0, into->next_call(node, direction), "seconds"};
  const auto record = [=](Clock::time_point end) {
    into->add_scalar(source, std::chrono::duration<double>(end - start).count());
  };
  if (at_end_of_backward) {
    internal::at_end_of_backward([record] { record(Clock::now()); });
  } else {
    record(now);
  }
}

HookHandle LayerTimer::attach(const Selection& chosen) {
  // The clock stops ahead of other recorders' hooks.
  const auto first = [](auto register_hook) {
    return [=](const Selection& modules, auto factory) {
      return register_hook(modules, factory, HookOptions().prepend(true));
    };
  };
  HookHandle hooks = on_each(chosen, register_forward_pre_hook, [this](size_t node) {
    return [this, node](Call&) { start(node, Direction::kForward); };
  });
  hooks += on_each(chosen, first(register_forward_hook), [this](size_t node) {
    return [this, node](Call&) { stop(node, Direction::kForward, false); };
  });
  hooks += on_each(chosen, register_backward_pre_hook, [this](size_t node) {
    return [this, node](BackwardCall&) { start(node, Direction::kBackward); };
  });
  hooks += on_each(chosen, first(register_backward_hook), [this](size_t node) {
    return [this, node](BackwardCall& call) {
      bool any_input = false;
      for (size_t i = 0; i < call.num_grad_inputs(); ++i) any_input |= call.grad_input(i).defined();
      stop(node, Direction::kBackward, !any_input);
    };
  });
  return hooks;
}

}  // namespace torchtap
