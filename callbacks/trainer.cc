#include "torchtap/callbacks/trainer.h"

#include <limits>

#include "absl/cleanup/cleanup.h"
#include "torchtap/callbacks/torch_calls.h"

namespace torchtap {
namespace {

// Stays on the device until it is read.
class MeanLoss {
 public:
  void add(const at::Tensor& loss) {
    if (!loss.defined()) return;
    const at::Tensor value = loss.detach().to(at::kDouble);
    sum_ = count_++ == 0 ? value : sum_.add(value);
  }

  double value() const {
    return count_ == 0 ? std::numeric_limits<double>::quiet_NaN() : sum_.item<double>() / count_;
  }

 private:
  at::Tensor sum_;
  int count_ = 0;
};

}  // namespace

Trainer::Trainer(torch::nn::Module& model, torch::optim::Optimizer& optimizer,
                 const TrainerOptions& options)
    : model_(model), optimizer_(optimizer), options_(options) {
  TORCH_CHECK(options.epochs() >= 0, "epochs must not be negative, and is ", options.epochs(), ".");
  TORCH_CHECK(options.accumulate() >= 1, "accumulate must be at least 1, and is ",
              options.accumulate(), ".");
}

double Trainer::train_epoch(RunScope& run, const Scope& epoch, Pass pass) {
  MeanLoss mean;
  int accumulated = 0;
  pass([&](Compute compute, absl::FunctionRef<bool()> is_last) {
    BatchScope batch = run.batch();
    const at::Tensor loss = compute(batch);
    mean.add(loss);
    const bool contributed = loss.defined() && batch.backward(loss);
    accumulated += contributed ? 1 : 0;
    if (!batch.cancelled() && accumulated > 0 &&
        (accumulated == options_.accumulate() || batch.load(is_last))) {
      if (accumulated > 1) internal::divide_gradients(optimizer_, accumulated);
      accumulated = 0;
      batch.step();
      batch.zero_grad();
    }
    if (contributed && batch.cancelled()) accumulated = 0;  // The scope clears the gradients.
    batch.end();
    return !epoch.cancelled();
  });
  // Left by a cancellation. They must not leak into the next epoch.
  if (accumulated > 0) internal::clear_gradients(optimizer_);
  return mean.value();
}

double Trainer::validate(RunScope& run, Pass pass) {
  MeanLoss mean;
  if (const Scope validation = run.validation()) {
    internal::evaluate(model_, [&] {
      pass([&](Compute compute, absl::FunctionRef<bool()> /*is_last*/) {
        BatchScope batch = run.batch();
        mean.add(compute(batch));
        batch.cancelled();  // Nothing is left to skip.
        batch.end();
        return !validation.cancelled();
      });
    });
  }
  return mean.value();
}

std::vector<EpochLosses> Trainer::run(Pass train, std::optional<Pass> validation) {
  std::vector<EpochLosses> history;
  internal::clear_gradients(optimizer_);
  RunOptions run_options = RunOptions().optimizer(&optimizer_);
  if (options_.states_first_step()) run_options.first_step(options_.first_step());
  const absl::Cleanup done = [this] { context_ = nullptr; };
  RunScope run = callbacks_.run(model_, run_options);
  context_ = &run.context();
  std::optional<int64_t> num_batches;
  while (std::ssize(history) < options_.epochs() && !run.cancelled()) {
    const Scope epoch = run.epoch(num_batches);
    EpochLosses& losses = history.emplace_back(MeanLoss().value(), MeanLoss().value());
    if (!epoch.cancelled()) losses.train = train_epoch(run, epoch, train);
    if (epoch.cancelled()) continue;
    num_batches = run.context().batch();
    if (validation) losses.validation = validate(run, *validation);
  }
  return history;
}

}  // namespace torchtap
