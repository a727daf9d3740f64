// A small training loop, built on the same scopes that your own loop can use.
//
//   tt::Trainer trainer(*net, optimizer, tt::TrainerOptions().epochs(3));
//   trainer.callbacks().add<tt::ProgressBar>();
//   trainer.fit(*loader,
//               [&](auto& batch) { return net->forward(batch.data); },
//               [](auto& output, auto& batch) { return torch::nll_loss(output, batch.target); });

#ifndef TORCHTAP_CALLBACKS_TRAINER_H_
#define TORCHTAP_CALLBACKS_TRAINER_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <torch/arg.h>

#include "absl/functional/function_ref.h"
#include "torchtap/callbacks/callback_list.h"

namespace torchtap {

struct TrainerOptions : internal::WithFirstStep<TrainerOptions> {
  TORCH_ARG(int64_t, epochs) = 1;
  // Batches for each optimizer step, which gets the mean of their gradients. The last step of an
  // epoch may have fewer.
  TORCH_ARG(int64_t, accumulate) = 1;
};

// Means over the batches of one epoch. NaN where there were none.
struct EpochLosses {
  double train;
  double validation;
};

class Trainer {
 public:
  // The model and the optimizer must outlive the trainer.
  Trainer(torch::nn::Module& model, torch::optim::Optimizer& optimizer,
          const TrainerOptions& options = {});

  CallbackList& callbacks() { return callbacks_; }

  // As `Context::log`, for `forward` and `loss` to call. Throws outside `fit`.
  template <typename Value>
  void log(std::string_view name, const Value& value, double weight = 1) const {
    TORCH_CHECK(context_ != nullptr, "Cannot log the metric '", name, "' outside fit().");
    context_->log(name, value, weight);
  }

  // A loader is any range of batches. `forward(batch)` returns the output, and
  // `loss(output, batch)` a scalar tensor. Training uses the modes that the modules are in.
  template <typename Loader, typename Forward, typename Loss>
  std::vector<EpochLosses> fit(Loader& train, Forward forward, Loss loss) {
    return run(pass_over(train, forward, loss), std::nullopt);
  }

  // Also validates after each epoch, in eval mode and without gradients.
  template <typename Loader, typename ValidationLoader, typename Forward, typename Loss>
  std::vector<EpochLosses> fit(Loader& train, ValidationLoader& validation, Forward forward,
                               Loss loss) {
    return run(pass_over(train, forward, loss), pass_over(validation, forward, loss));
  }

 private:
  // Computes the loss of one batch. Undefined if the batch was cancelled first.
  using Compute = absl::FunctionRef<at::Tensor(BatchScope&)>;
  // Handles one batch, and returns whether to go on. `is_last` may fetch the next batch.
  using Visit = absl::FunctionRef<bool(Compute compute, absl::FunctionRef<bool()> is_last)>;
  using Pass = absl::FunctionRef<void(Visit)>;

  template <typename Loader, typename Forward, typename Loss>
  static auto pass_over(Loader& loader, Forward& forward, Loss& loss) {
    return [&](Visit visit) {
      auto it = loader.begin();
      const auto end = loader.end();
      while (it != end) {
        bool advanced = false;
        const auto is_last = [&] {
          if (!std::exchange(advanced, true)) ++it;
          return it == end;
        };
        const auto compute = [&](BatchScope& scope) {
          if (scope.cancelled()) return at::Tensor();
          auto&& batch = scope.load([&]() -> decltype(auto) { return *it; });
          auto output = scope.forward([&] { return forward(batch); });
          return scope.cancelled() ? at::Tensor() : scope.loss([&] { return loss(output, batch); });
        };
        if (!visit(compute, is_last)) break;
        is_last();
      }
      // A torch::data loader refuses to start again until it has been read to its end.
      if constexpr (requires { loader.options().batch_size; }) {
        while (it != end) ++it;
      }
    };
  }

  std::vector<EpochLosses> run(Pass train, std::optional<Pass> validation);
  double train_epoch(RunScope& run, const Scope& epoch, Pass pass);
  double validate(RunScope& run, Pass pass);

  torch::nn::Module& model_;
  torch::optim::Optimizer& optimizer_;
  TrainerOptions options_;
  CallbackList callbacks_;
  const Context* context_ = nullptr;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_TRAINER_H_
