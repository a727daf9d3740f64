#include "torchtap/callbacks/recorders/layer_timer.h"

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ostream>
#include <utility>
#include <vector>

#include <ATen/DeviceAccelerator.h>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "torchtap/base/libtorch/backward_pass.h"
#include "torchtap/base/text_table.h"
#include "torchtap/callbacks/recording/moment.h"
#include "torchtap/hooks/intercept/call_state.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

using internal::CallState;
using internal::Moment;
using internal::Sample;

// Precondition: both events have happened.
double seconds_between(const Moment& start, const Moment& end) {
  try {
    if (start.stream) return start.device_seconds_until(end);
  } catch (const c10::Error& error) {
    TORCH_WARN_ONCE("LayerTimer records the host's times, which show the launching of kernels and ",
                    "not their work, since the device cannot time its events: ",
                    error.what_without_backtrace());
  }
  return start.host_seconds_until(end);
}

// Ends the time that began at `start`.
void record(Sample& into, const Source& source, const Moment& start) {
  const Moment end(start.stream);
  if (!end.stream) return into.add_scalar(source, seconds_between(start, end));
  into.add_scalar(source, internal::OnDevice<double>{*end.stream, {}, [start, end](auto /*data*/) {
                                                       return seconds_between(start, end);
                                                     }});
}

std::optional<c10::Stream> stream_of(size_t count, absl::FunctionRef<at::Tensor(size_t)> tensor) {
  for (size_t i = 0; i < count; ++i) {
    const at::Tensor each = tensor(i);
    if (each.defined() && at::accelerator::isAccelerator(each.device().type()))
      return internal::current_stream(each.device());
  }
  return std::nullopt;
}

}  // namespace

// The starts of a sample's calls. A call carries the number of its own.
class LayerTimer::Starts {
 public:
  void add(CallState& call, std::optional<c10::Stream> stream) {
    const std::scoped_lock lock(mutex_);
    call.set_number(this, first_ + std::ssize(moments_));
    moments_.emplace_back(stream);
  }

  std::optional<Moment> of(const CallState& call) {
    const std::scoped_lock lock(mutex_);
    const int64_t index = call.number(this).value_or(-1) - first_;
    return index < 0 ? std::nullopt : std::optional(moments_[index]);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    first_ += std::ssize(std::exchange(moments_, {}));
  }

 private:
  std::mutex mutex_;
  std::vector<Moment> moments_;
  int64_t first_ = 0;
};

void LayerTimer::end_sample() { starts_->clear(); }

HookHandle LayerTimer::attach(const Selection& chosen) {
  starts_ = std::make_shared<Starts>();
  // The clock stops ahead of other recorders' hooks.
  const auto first = [](auto register_hook) {
    return [=](const Selection& modules, auto factory) {
      return register_hook(modules, factory, HookOptions().prepend(true).read_only(true));
    };
  };
  HookHandle hooks = on_each(chosen, register_forward_pre_hook, [&](size_t /*node*/) {
    return [starts = starts_, probe = probe()](Call& call) {
      if (!probe.sample()) return;
      starts->add(call.frame().lasting_state(),
                  stream_of(call.num_inputs(), [&](size_t i) { return call.input(i); }));
    };
  });
  hooks += on_each(chosen, first(register_forward_hook), [&](size_t node) {
    return [starts = starts_, node, probe = probe()](Call& call) {
      const std::optional<Moment> start = starts->of(call.frame().lasting_state());
      const std::shared_ptr<Sample> into = probe.sample();
      if (!into || !start) return;
      const auto [index, is_repeat] = into->number(node, call);
      if (!is_repeat)
        record(*into, {node, Direction::kForward, 0, static_cast<int32_t>(index), "seconds"},
               *start);
    };
  });
  hooks += on_each(chosen, register_backward_pre_hook, [&](size_t /*node*/) {
    return [starts = starts_](BackwardCall& call) {
      starts->add(call.state(), stream_of(call.num_grad_outputs(),
                                          [&](size_t i) { return call.grad_output(i); }));
    };
  });
  hooks += on_each(chosen, first(register_backward_hook), [&](size_t node) {
    return [starts = starts_, node, probe = probe()](BackwardCall& call) {
      const std::optional<Moment> start = starts->of(call.state());
      const std::shared_ptr<Sample> into = probe.sample();
      if (!into || !start) return;
      const Source source = {node, Direction::kBackward, 0, into->number(node, call), "seconds"};
      for (size_t i = 0; i < call.num_grad_inputs(); ++i) {
        if (call.grad_input(i).defined()) return record(*into, source, *start);
      }
      internal::at_end_of_backward([into, source, at = *start] { record(*into, source, at); });
    };
  });
  return hooks;
}

std::vector<LayerCost> LayerTimer::table() const {
  return internal::rank_layers(*this, "seconds", {Direction::kForward, Direction::kBackward});
}

std::ostream& operator<<(std::ostream& stream, const LayerTimer& timer) {
  const auto in_ms = [](double seconds) { return absl::StrFormat("%.3f", seconds * 1e3); };
  std::map<std::string, double> forward, backward;
  for (const LayerCost& each : internal::rank_layers(timer, "seconds", {Direction::kForward}))
    forward[each.path] = each.self;
  for (const LayerCost& each : internal::rank_layers(timer, "seconds", {Direction::kBackward}))
    backward[each.path] = each.self;
  internal::TextTable layers = {
      {{"path", "type", "self ms", "forward", "backward", "with children"}}, 2, 6};
  for (const auto& [path, type, total, self] : timer.table()) {
    layers.rows.push_back({path.empty() ? "(root)" : path, type, in_ms(self), in_ms(forward[path]),
                           in_ms(backward[path]), in_ms(total)});
  }
  return stream << layers;
}

}  // namespace torchtap
