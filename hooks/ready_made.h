// Hooks that capture, set and read activations or gradients, or stop a pass early.
//
//   tt::ActivationCache clean;
//   const tt::Selection layer = tt::select(*net, "#fc1");
//   {
//     auto capturing = tt::capture(layer, clean);
//     net->forward(clean_input);
//   }
//   auto patching = tt::set_activation(layer, tt::CacheProxy{clean});
//   net->forward(corrupted_input);

#ifndef TORCHTAP_HOOKS_READY_MADE_H_
#define TORCHTAP_HOOKS_READY_MADE_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include "absl/functional/function_ref.h"
#include "torchtap/hooks/activation_cache.h"
#include "torchtap/hooks/hook_handle.h"
#include "torchtap/tree/selection.h"

namespace torchtap {

struct TapOptions {
  TORCH_ARG(Site, site) = Site::kOutput;
  // Which tensor of the site. By default `capture` takes them all, and the others the first.
  TORCH_ARG(std::optional<size_t>, index);
  // Applied to the tensor that is taken, or that is about to be set.
  TORCH_ARG(std::function<at::Tensor(const at::Tensor&)>, transform);
  // What is taken stays attached to the graph, so that a loss can be built on it.
  TORCH_ARG(bool, keep_graph) = false;
  TORCH_ARG(bool, to_cpu) = false;
};

// Stores copies, which later in-place changes do not reach.
HookHandle capture(const Selection& selection, const CacheRef& cache,
                   const TapOptions& options = {});

// Replaces the tensor with a copy of `value`, which must have its dtype and broadcast to its shape.
HookHandle set_activation(const Selection& selection, const at::Tensor& value,
                          const TapOptions& options = {});
HookHandle set_activation(const Selection& selection, const CacheProxy& value,
                          const TapOptions& options = {});

// Shows the tensor to `reader` without copying it, so `reader` must not change it.
using ActivationReader = std::function<void(const std::string& path, const at::Tensor& value)>;
HookHandle read_activation(const Selection& selection, const ActivationReader& reader,
                           const TapOptions& options = {});

class EarlyStop : public std::runtime_error {
 public:
  EarlyStop(const std::string& path, at::Tensor value)
      : std::runtime_error("stop_at ended the pass at '" + path + "'"), value_(std::move(value)) {}
  const at::Tensor& value() const { return value_; }

 private:
  at::Tensor value_;
};

// Ends the pass at the first selected module that it reaches, by throwing EarlyStop.
HookHandle stop_at(const Selection& selection, const TapOptions& options = {});

// Calls `run`, ends it at the module at `path`, and returns that activation. Throws if `run`
// never gets there. Forward passes on other threads go on undisturbed.
//
//   torch::Tensor features = tt::run_until(*net, "features[3]", [&] { net->forward(x); });
at::Tensor run_until(torch::nn::Module& root, std::string_view path, absl::FunctionRef<void()> run,
                     const TapOptions& options = {});

}  // namespace torchtap

#endif  // TORCHTAP_HOOKS_READY_MADE_H_
