// The models and steps of the benchmarks, in plain LibTorch. peer.py builds the same.

#ifndef TORCHTAP_BENCHMARKS_WORKLOADS_H_
#define TORCHTAP_BENCHMARKS_WORKLOADS_H_

#include <array>
#include <memory>
#include <string>

#include <torch/nn/modules/container/sequential.h>
#include <torch/optim/optimizer.h>

#include "torchtap/benchmarks/measure.h"

namespace benchmarks {

inline constexpr std::array kModels = {"mlp", "cnn", "resnet18", "transformer"};

struct Workload {
  explicit Workload(const std::string& name);

  // Forward, backward and an SGD step.
  Work training_step();
  // 50 forward passes without gradients.
  Work inference();

  torch::nn::Sequential model;
  torch::Tensor input;
  std::shared_ptr<torch::optim::Optimizer> optimizer;  // Of the latest `training_step`.
};

// How many times the throughput grows from one thread to two.
double speedup_on_two_threads(benchmark::State& state, const Work& work);

// Linear(4, 4) layers, on an input of one row.
Workload small_linears(int64_t count);

inline constexpr int kCallsPerTurn = 2000;

// Calls of the cheapest stock layer, kCallsPerTurn of them.
Work calls_of(const std::shared_ptr<torch::nn::Module>& identity);

// Forward and backward through the model.
Work round_trips(Workload workload, int count);

}  // namespace benchmarks

#endif  // TORCHTAP_BENCHMARKS_WORKLOADS_H_
