// Saves a run as it goes, and resumes it from the newest whole checkpoint.
//
//   callbacks.add<tt::Checkpointer>(tt::CheckpointerOptions("out/checkpoints").every(1000));
//   auto run = callbacks.run(*net, tt::RunOptions().optimizer(&adam));  // Resumes, if it can.
//   while (run && run.context().step() < steps) { auto batch = run.batch(); ... }
//
// A checkpoint holds weights, buffers, gradients, optimizers, random generators, the loop's
// position and every callback's state. Training waits for the copy, and a thread writes it. Weights
// that are not finite are never saved. docs/checkpoints.md says what a loop must do to end with the
// bits of one that was never interrupted.

#ifndef TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_CHECKPOINTER_H_
#define TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_CHECKPOINTER_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <ATen/core/Generator.h>
#include <torch/arg.h>

#include "torchtap/base/libtorch/named.h"
#include "torchtap/callbacks/training/checkpoints/state_file.h"
#include "torchtap/callbacks/training/monitor.h"

namespace torchtap {

struct CheckpointerOptions {
  using Generators = std::map<std::string, at::Generator>;

  explicit CheckpointerOptions(std::filesystem::path folder) : folder_(std::move(folder)) {}

  TORCH_ARG(std::filesystem::path, folder);
  // In steps, and in minutes. With neither, every 10 minutes. It also saves when the run ends
  // without an error.
  TORCH_ARG(std::optional<int64_t>, every);
  TORCH_ARG(std::optional<double>, every_minutes);
  // Resumes from the checkpoint of this step, and moves the later ones to a subfolder.
  TORCH_ARG(std::optional<int64_t>, resume_from);
  // The newest checkpoints that stay. With ranks it is at least 2.
  TORCH_ARG(int64_t, keep) = 3;
  // Also keeps best.ttckpt, from when this metric was best.
  TORCH_ARG(std::optional<Monitor>, best);
  // SIGTERM and SIGINT let the batch or the validation pass finish, save, and cancel the run.
  TORCH_ARG(bool, stop_on_signals) = false;
  // Ranks compare their clocks and signals after every so many steps.
  TORCH_ARG(int64_t, agree_every) = 10;
  // Beside the default ones of the CPU and of the model's devices.
  TORCH_ARG(Generators, generators);
};

class Checkpointer : public internal::Monitoring {
 public:
  // Touches no file until a run starts.
  explicit Checkpointer(CheckpointerOptions options);
  ~Checkpointer() override;

  // The checkpoint that the latest run started from, if any.
  const std::optional<std::filesystem::path>& resumed_from() const { return resumed_from_; }
  bool stopped_by_signal() const { return stopped_by_signal_; }
  std::filesystem::path best_path() const { return options_.folder() / "best.ttckpt"; }
  // Saves after the current batch. With ranks, all must ask.
  void save_soon() { is_asked_ = true; }
  // Returns when the write under way is on disk. A failed write is thrown from here, from a later
  // batch, or from the end of the run.
  void wait();

  // First, so that the others start at the resumed step.
  int order() const override { return -1000; }
  void start_run(Context& context) override;
  void start_batch(Context& context) override;
  void end_batch(Context& context) override;
  void start_validation(Context& context) override;
  void end_validation(Context& context) override;
  void end_run(Context& context) override;

 private:
  class Run;
  void judge(Context& context, double value, bool is_best) override;

  CheckpointerOptions options_;
  std::optional<std::filesystem::path> resumed_from_;
  bool stopped_by_signal_ = false, is_asked_ = false;
  std::optional<double> new_best_;
  std::optional<State> given_settings_;  // At the start of the first run.
  int64_t finished_runs_ = 0;
  std::optional<int64_t> finished_at_;  // The step, if the run before this one has finished.
  std::unique_ptr<Run> run_;
};

// Loads only the parameters and buffers of a checkpoint, such as the best. It changes all or
// nothing.
void load_weights(torch::nn::Module& model, const std::filesystem::path& checkpoint);

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_CHECKPOINTER_H_
