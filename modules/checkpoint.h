// Checkpoints that carry the model's config, and loading that compares it.
//
//   tt::save(*net, "net.pt");
//   tt::load(*other, "net.pt");  // Loads all or nothing. An error lists every mismatch.
//
// An EModule does the same under torch::save and torch::load. The files are ordinary LibTorch
// checkpoints with one more attribute, so a model without torchtap loads them too.

#ifndef TORCHTAP_MODULES_CHECKPOINT_H_
#define TORCHTAP_MODULES_CHECKPOINT_H_

#include <optional>
#include <string>

#include <torch/arg.h>
#include <torch/serialize/archive.h>

#include "absl/functional/function_ref.h"
#include "torchtap/modules/config.h"

namespace torchtap {

struct CheckpointOptions {
  // A config that differs is an error, and not a warning. So is a tensor or a layer that a stock
  // module lacks.
  TORCH_ARG(bool, strict) = true;
};

// A failure, or a kill, leaves an earlier file of that name whole.
void save(const torch::nn::Module& module, const std::string& path);
void load(torch::nn::Module& module, const std::string& path,
          const CheckpointOptions& options = {});

// The config in a checkpoint, if it has one, from which a model can be built.
std::optional<Config> saved_config(const std::string& path);

namespace internal {

// A module that chooses how strictly it loads, wherever it lies in a model.
struct LoadPolicy {
  bool loads_strictly = false;
};

void write_config(const Module& module, torch::serialize::OutputArchive& archive);

// Compares the configs and the tensors, unless an enclosing load has done so, and then calls
// `load_weights`.
void load_checked(Module& module, torch::serialize::InputArchive& archive, bool strict,
                  absl::FunctionRef<void()> load_weights);

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_MODULES_CHECKPOINT_H_
