#include "torchtap/hooks/ready_made.h"

#include <thread>
#include <vector>

#include <ATen/ExpandUtils.h>

#include "torchtap/hooks/gradients/tap.h"
#include "torchtap/hooks/intercept/call_state.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

// The tensors at one site of one call.
struct Tensors {
  const std::string& path;
  size_t size;
  absl::FunctionRef<at::Tensor(size_t)> get;
  absl::FunctionRef<void(size_t, at::Tensor)> set;
  internal::CallState* state;  // Null going forward.
};
using Action = std::function<void(const Tensors&)>;

internal::CallState* state_of(Call& /*call*/) { return nullptr; }
internal::CallState* state_of(BackwardCall& call) { return &call.state(); }

template <typename AnyCall>
auto factory(const Action& action, size_t (AnyCall::*size)() const,
             at::Tensor (AnyCall::*get)(size_t) const, void (AnyCall::*set)(size_t, at::Tensor)) {
  return [=](const std::string& /*path*/) {
    return [=](AnyCall& call) {
      action({call.path(), (call.*size)(), [&](size_t i) { return (call.*get)(i); },
              [&](size_t i, at::Tensor value) { (call.*set)(i, std::move(value)); },
              state_of(call)});
    };
  };
}

HookHandle at_site(const Selection& selection, Site site, const Action& action) {
  using Back = BackwardCall;
  switch (site) {
    case Site::kInput:
      return register_forward_pre_hook(
          selection, factory(action, &Call::num_inputs, &Call::input, &Call::set_input));
    case Site::kOutput:
      return register_forward_hook(
          selection, factory(action, &Call::num_outputs, &Call::output, &Call::set_output));
    case Site::kGradOutput:
      return register_backward_pre_hook(
          selection,
          factory(action, &Back::num_grad_outputs, &Back::grad_output, &Back::set_grad_output));
    case Site::kGradInput:
      return register_backward_hook(selection, factory(action, &Back::num_grad_inputs,
                                                       &Back::grad_input, &Back::set_grad_input));
  }
  TORCH_CHECK(false, "Unknown Site.");
}

at::Tensor take(const Tensors& tensors, size_t index, const TapOptions& options, bool copy) {
  at::Tensor value = tensors.get(index);
  if (!value.defined()) return value;
  if (!options.keep_graph()) value = value.detach();
  // The copy comes first, so that a transform which works in place cannot reach the model.
  if (copy || options.transform()) value = internal::copy_with_history(value);
  if (options.transform()) value = options.transform()(value);
  return options.to_cpu() ? value.cpu() : value;
}

at::Tensor take_one(const Tensors& tensors, const TapOptions& options) {
  return take(tensors, options.index().value_or(0), options, false);
}

void put(const Tensors& tensors, at::Tensor value, const TapOptions& options) {
  const size_t index = options.index().value_or(0);
  const at::Tensor old = tensors.get(index);
  TORCH_CHECK(value.defined() && old.defined(), "Cannot set tensor ", index, " of '", tensors.path,
              "': ", old.defined() ? "the new value" : "it", " is undefined.");
  if (options.transform()) value = options.transform()(value.clone());
  TORCH_CHECK(value.dtype() == old.dtype() && at::is_expandable_to(value.sizes(), old.sizes()),
              "Cannot set tensor ", index, " of '", tensors.path, "', which is ", old.toString(),
              old.sizes(), ", to ", value.toString(), value.sizes(), ".");
  tensors.set(index,
              value.to(old.device()).expand(old.sizes()).clone(at::MemoryFormat::Contiguous));
}

}  // namespace

HookHandle capture(const Selection& selection, const CacheRef& cache, const TapOptions& options) {
  const auto owner = std::make_shared<char>();  // Its address names this capture's numbers.
  HookHandle hooks = at_site(selection, options.site(), [=](const Tensors& tensors) {
    const size_t first = options.index().value_or(0);
    std::vector<at::Tensor> taken = {take(tensors, first, options, true)};
    for (size_t i = 1; !options.index() && i < tensors.size; ++i) {
      taken.push_back(take(tensors, i, options, true));
    }
    if (tensors.state != nullptr)
      return cache.store(tensors.path, options.site(), std::move(taken),
                         tensors.state->number(owner.get()));
    const CallNumber call = cache.number_call(tensors.path);
    if (!call.is_repeat) cache.store(tensors.path, options.site(), std::move(taken), call.index);
  });
  if (options.site() == Site::kInput || options.site() == Site::kOutput) return hooks;
  return std::move(hooks) + register_forward_hook(selection, [&](const std::string& /*path*/) {
           return [=](Call& call) {
             call.frame().lasting_state().set_number(owner.get(),
                                                     cache.number_call(call.path()).index);
           };
         });
}

HookHandle set_activation(const Selection& selection, const at::Tensor& value,
                          const TapOptions& options) {
  TORCH_CHECK(value.defined(), "set_activation needs a defined tensor.");
  return at_site(selection, options.site(), [=](const Tensors& to) { put(to, value, options); });
}

HookHandle set_activation(const Selection& selection, const CacheProxy& value,
                          const TapOptions& options) {
  return at_site(selection, options.site(), [=](const Tensors& to) {
    const auto cached = value.cache.load(value.path.value_or(to.path), value.call);
    // A capture of one tensor serves any index.
    put(to, cached.at(cached.size() == 1 ? 0 : options.index().value_or(0)), options);
  });
}

HookHandle read_activation(const Selection& selection, const ActivationReader& reader,
                           const TapOptions& options) {
  return at_site(selection, options.site(),
                 [=](const Tensors& tensors) { reader(tensors.path, take_one(tensors, options)); });
}

HookHandle stop_at(const Selection& selection, const TapOptions& options) {
  return at_site(selection, options.site(), [=](const Tensors& tensors) {
    throw EarlyStop(tensors.path, take_one(tensors, options));
  });
}

at::Tensor run_until(torch::nn::Module& root, std::string_view path, absl::FunctionRef<void()> run,
                     const TapOptions& options) {
  struct Arrived : EarlyStop {
    Arrived(const std::string& path, at::Tensor value, const void* run)
        : EarlyStop(path, std::move(value)), run(run) {}
    const void* run;
  };
  // Autograd may run a backward pass on a thread of its own.
  const bool any_thread = options.site() == Site::kGradOutput || options.site() == Site::kGradInput;
  const HookHandle stop =
      at_site(select_path(root, path), options.site(),
              [=, caller = std::this_thread::get_id(), own = &run](const Tensors& tensors) {
                if (any_thread || std::this_thread::get_id() == caller) {
                  throw Arrived(tensors.path, take_one(tensors, options), own);
                }
              });
  try {
    run();
  } catch (const Arrived& arrived) {
    if (arrived.run != &run) throw;  // It is for a run_until around this one.
    return arrived.value();
  }
  C10_THROW_ERROR(
      Error, c10::str("run_until: the run ended without reaching '", path, "' on this thread."));
}

}  // namespace torchtap
