// Keeps an average of the weights, and swaps it in for each validation pass.
//
//   auto& average = callbacks.add<tt::WeightAverage>(tt::WeightAverageOptions().decay(0.999));
//   ...
//   average.swap_in(*net).commit();  // After training, to keep it.
//
// It follows PyTorch's AveragedModel: the first update copies the weights. It is updated after each
// batch that steps, is kept in at least float32 beside the weights, and lasts from run to run.

#ifndef TORCHTAP_CALLBACKS_TRAINING_WEIGHT_AVERAGE_H_
#define TORCHTAP_CALLBACKS_TRAINING_WEIGHT_AVERAGE_H_

#include <cstdint>
#include <optional>

#include <torch/arg.h>

#include "torchtap/accessor/swap_guard.h"
#include "torchtap/accessor/tensor_map.h"
#include "torchtap/base/libtorch/named.h"
#include "torchtap/callbacks/loop/callback.h"

namespace torchtap {

struct WeightAverageOptions {
  // The share of the average that an update keeps. Without one, all updates count the same.
  TORCH_ARG(std::optional<double>, decay) = 0.999;
  TORCH_ARG(int64_t, from_step) = 0;
  // Also averages floating-point buffers, such as BatchNorm's.
  TORCH_ARG(bool, buffers) = false;
  TORCH_ARG(bool, in_validation) = true;
};

class WeightAverage : public Callback {
 public:
  explicit WeightAverage(WeightAverageOptions options = {});

  // By path. Empty until the first update.
  const TensorMap& weights() const { return average_; }
  // The model has the average until the guard dies. Throws if there is none yet.
  SwapGuard swap_in(torch::nn::Module& model) const;

  bool nests() const override { return true; }
  int order() const override { return -20; }
  void start_run(Context& context) override;
  void after_step(Context& context) override;
  void end_batch(Context& context) override;
  void start_validation(Context& context) override;
  void end_validation(Context& /*context*/) override { swap_.restore(); }
  void save_state(State& state) const override;
  void load_state(const State& state) override;

 private:
  WeightAverageOptions options_;
  TensorMap sources_, average_;
  int64_t updates_ = 0;
  bool has_stepped_ = false;  // In this batch.
  SwapGuard swap_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_TRAINING_WEIGHT_AVERAGE_H_
