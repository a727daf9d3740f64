// What a recorder measures, when, and how much it keeps.
//
//   tt::HookModuleOptions().select("Conv2d, Linear").every(10).histograms(true)

#ifndef TORCHTAP_CALLBACKS_RECORDERS_RECORDER_OPTIONS_H_
#define TORCHTAP_CALLBACKS_RECORDERS_RECORDER_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <torch/arg.h>

#include "torchtap/records/phase.h"
#include "torchtap/tree/selection.h"

namespace torchtap {

struct RecorderOptions {
  // A selector sheet, a selection of the run's model, or a function that makes one.
  using Selector =
      std::variant<std::string, Selection, std::function<Selection(torch::nn::Module&)>>;
  using Predicate = std::function<bool(int64_t step, Phase phase)>;

  TORCH_ARG(Selector, select) = "*";
  // Which statements of the sheet to use.
  TORCH_ARG(std::string, tag);
  // For HookModule: operators to record inside the selected modules, such as "relu, softmax".
  TORCH_ARG(std::string, operators);

  // A batch is sampled if it passes all of the next six. A validation batch is counted within its
  // own pass, so it never shifts the sampling of training.
  //
  // The least distance between samples. The first batch is sampled. The default is 3, but 1 with
  // `when` or `logarithmic`, and 1 for a NanTracer.
  TORCH_ARG(std::optional<int64_t>, every);
  // A window of steps, without its end.
  TORCH_ARG(int64_t, from_step) = 0;
  TORCH_ARG(int64_t, until_step) = std::numeric_limits<int64_t>::max();
  // A factor above 1. With 2, it samples batches 0, 1, 2, 4, 8...
  TORCH_ARG(std::optional<double>, logarithmic);
  // With several ranks, it must give the same answer on each.
  TORCH_ARG(Predicate, when);
  // The share of training time that recording may take, such as 0.01. The distance between samples
  // follows their measured cost, on an accelerator too. The run's metrics and sinks count against
  // it, and so do the samples of other recorders that have a budget.
  TORCH_ARG(std::optional<double>, overhead_budget);
  TORCH_ARG(bool, validation) = true;

  // For HookModule and ParameterRecorder. The statistics are names from TensorStats::kFields, all
  // by default. Any number of them costs the same one pass.
  TORCH_ARG(bool, forward) = true;
  TORCH_ARG(bool, backward) = true;
  TORCH_ARG(std::optional<std::vector<std::string>>, stats);
  TORCH_ARG(bool, histograms) = false;

  // Keep the data from run to run, with steps that go on counting.
  TORCH_ARG(bool, persistent) = false;
  // Bytes for points and histograms. At the limit, series are thinned evenly over the run, keeping
  // extremes and non-finite events. Each series may keep 16 points, whatever the limit. Where the
  // calls of one batch would not fit, a module's later calls are merged into one.
  TORCH_ARG(size_t, memory_limit) = size_t{64} << 20;

 public:
  RecorderOptions& stats(std::initializer_list<std::string> names) {
    return stats(std::optional(std::vector(names)));
  }
};

using HookModuleOptions = RecorderOptions;

namespace internal {

// Throws if nothing matches, or if a given selection is not of this model.
Selection select_with(const RecorderOptions::Selector& selector, torch::nn::Module& model,
                      const std::string& tag);

}  // namespace internal

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_RECORDERS_RECORDER_OPTIONS_H_
