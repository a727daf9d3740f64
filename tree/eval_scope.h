#ifndef TORCHTAP_TREE_EVAL_SCOPE_H_
#define TORCHTAP_TREE_EVAL_SCOPE_H_

#include <vector>

#include <ATen/core/grad_mode.h>
#include <torch/nn/module.h>

#include "torchtap/tree/snapshot.h"

namespace torchtap::internal {

// Puts a model in eval mode without gradients, and then gives each module its own mode back.
class EvalScope {
 public:
  explicit EvalScope(Module& model) : snapshot_(model) {
    for (const auto& module : snapshot_.modules) modes_.push_back(module->is_training());
    model.eval();
  }

  // `train` reaches all descendants, so parents go first.
  ~EvalScope() {
    for (size_t i = 0; i < modes_.size(); ++i) {
      if (snapshot_.modules[i]->is_training() != modes_[i]) snapshot_.modules[i]->train(modes_[i]);
    }
  }

  EvalScope(const EvalScope&) = delete;
  EvalScope& operator=(const EvalScope&) = delete;

 private:
  at::NoGradGuard no_grad_;
  Snapshot snapshot_;
  std::vector<bool> modes_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_TREE_EVAL_SCOPE_H_
