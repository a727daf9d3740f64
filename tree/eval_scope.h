#ifndef TORCHTAP_TREE_EVAL_SCOPE_H_
#define TORCHTAP_TREE_EVAL_SCOPE_H_

#include <vector>

#include <ATen/core/grad_mode.h>

#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap::internal {

// Puts a model in a mode, and then gives each module its own mode back. In a model that is training
// already, the parts in eval mode stay so.
class ModeScope {
 public:
  ModeScope(Module& model, bool trains) : snapshot_(model) {
    for (const auto& module : snapshot_.modules) modes_.push_back(is_training(*module));
    if (!trains || !is_training(model)) set_training(model, trains);
  }

  // `train` reaches all descendants, so parents go first.
  ~ModeScope() {
    for (size_t i = 0; i < modes_.size(); ++i) {
      Module& module = *snapshot_.modules[i];
      if (is_training(module) != modes_[i]) set_training(module, modes_[i]);
    }
  }

  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;

 private:
  Snapshot snapshot_;
  std::vector<bool> modes_;
};

// Eval mode without gradients.
class EvalScope {
 public:
  explicit EvalScope(Module& model) : mode_(model, /*trains=*/false) {}

 private:
  at::NoGradGuard no_grad_;
  ModeScope mode_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_TREE_EVAL_SCOPE_H_
