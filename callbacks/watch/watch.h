// The one line that records a whole run.
//
//   auto run = tt::watch(*net, optimizer, "out");
//   for (auto& example : *loader) {
//     ...  // The loop as it was.
//     tt::log("reward", reward);
//   }
//   run.end();  // Or let it die. "out" now holds run.ttrec, TensorBoard events and report.html.
//
// The run finds the steps, their losses and the validation passes by itself. A loop that opens
// scopes such as `run.batch()` says where they are, and then nothing is inferred.
//
// Metrics are taken on every batch. Activations, gradients, parameters, histograms and health
// findings come from a sample of the batches. An earlier run in the folder moves to a subfolder,
// unless this one resumes it. Once the run has started, nothing that fails in here is thrown.

#ifndef TORCHTAP_CALLBACKS_WATCH_WATCH_H_
#define TORCHTAP_CALLBACKS_WATCH_WATCH_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <torch/arg.h>

#include "torchtap/callbacks/diagnosis/health_check.h"
#include "torchtap/callbacks/loop/callback_list.h"
#include "torchtap/callbacks/recorders/recorder_options.h"
#include "torchtap/records/formats/writer_options.h"

namespace torchtap {

struct WatchOptions {
  using StreamPointer = std::ostream*;

  // The modules. By default all, and a model may then have none that can be hooked.
  TORCH_ARG(std::optional<RecorderOptions::Selector>, select);
  // The share of training time that all of watching may take: 0.01 by default, and any if `every`
  // is set.
  TORCH_ARG(std::optional<double>, overhead_budget);
  // The least distance between samples.
  TORCH_ARG(std::optional<int64_t>, every);

  TORCH_ARG(bool, activations) = true;
  TORCH_ARG(bool, gradients) = true;
  TORCH_ARG(bool, parameters) = true;
  TORCH_ARG(bool, histograms) = true;
  // Also sample the layers in validation. Metrics are recorded there in any case.
  TORCH_ARG(bool, validation) = false;
  // 0 for never. By default on every batch if that fits the budget, and otherwise less often.
  TORCH_ARG(std::optional<int64_t>, gradient_norm_every);
  TORCH_ARG(bool, health) = true;
  TORCH_ARG(HealthLimits, health_limits);
  // Traces the operators of this step with a NanTracer. A finding suggests it where it is needed.
  TORCH_ARG(std::optional<int64_t>, trace_step);
  // Saves the first batch that is not finite in the subfolder "failing-batch". See HealthLimits.
  TORCH_ARG(bool, save_failing_batch) = false;
  // Where findings are printed as they arise. With null they are not, and what cannot be
  // recorded is still reported on std::cerr.
  TORCH_ARG(StreamPointer, findings_to) = &std::cerr;

  TORCH_ARG(bool, record_file) = true;
  TORCH_ARG(bool, tensorboard) = true;
  TORCH_ARG(bool, page) = true;
  // The page is also rewritten during the run, at first sooner than this. 0 for only at its end.
  TORCH_ARG(std::chrono::milliseconds, page_every) = std::chrono::minutes(1);
  // Of the page. By default the folder's name.
  TORCH_ARG(std::string, title);
  TORCH_ARG(WriterOptions, writers);
  // Bytes for each recorder's series in memory.
  TORCH_ARG(size_t, memory_limit) = size_t{16} << 20;

  // As in RunOptions and CallbackList.
  TORCH_ARG(double, loss_scale) = 1;
  TORCH_ARG(std::optional<int64_t>, first_step);
  TORCH_ARG(std::optional<int64_t>, last_step);
  TORCH_ARG(std::shared_ptr<Reducer>, ranks);
  TORCH_ARG(RunSettings, settings);
  // Called with the list before the run starts, to add callbacks and sinks of your own.
  TORCH_ARG(std::function<void(CallbackList&)>, prepare);

 public:
  template <typename Value>
  WatchOptions& setting(const std::string& key, const Value& value) {
    settings()[key] = c10::str(value);
    return *this;
  }
};

// The model and the optimizer must outlive the scope. Without the optimizer there is no learning
// rate. `run.callbacks()` holds the recorders, named "HookModule", "ParameterRecorder" and
// "HealthCheck", and takes more callbacks.
RunScope watch(torch::nn::Module& model, torch::optim::Optimizer& optimizer,
               const std::filesystem::path& folder, const WatchOptions& options = {});
RunScope watch(torch::nn::Module& model, const std::filesystem::path& folder,
               const WatchOptions& options = {});

// For several models and optimizers. A model's name starts the paths of its modules.
RunScope watch(const NamedModels& models, const NamedOptimizers& optimizers,
               const std::filesystem::path& folder, const WatchOptions& options = {});

// The same for every later run of a list, such as a Trainer's. Whoever starts those runs gives
// `first_step`, `last_step` and `loss_scale`, so they are refused here.
void watch(CallbackList& callbacks, const std::filesystem::path& folder,
           const WatchOptions& options = {});

namespace internal {
// For the launcher.
RunScope watch_model(torch::nn::Module& model, const NamedOptimizers& optimizers,
                     const std::filesystem::path& folder, const WatchOptions& options);
RecorderOptions sampling_options(const WatchOptions& options);
}  // namespace internal

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_WATCH_WATCH_H_
