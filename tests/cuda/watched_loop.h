// The README's loop under tt::watch, on any device. The tests run it on the mock device, and
// run_on_gpu on a real one.

#ifndef TORCHTAP_TESTS_CUDA_WATCHED_LOOP_H_
#define TORCHTAP_TESTS_CUDA_WATCHED_LOOP_H_

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>
#include <string>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include "torchtap/callbacks/callbacks.h"

namespace torchtap::cases {

class Classifier {
 public:
  Classifier(c10::Device device, int64_t width, int64_t batch_size) {
    torch::manual_seed(0);
    for (int i = 0; i < 4; ++i)
      net->extend(*torch::nn::Sequential(torch::nn::Linear(width, width), torch::nn::Tanh()));
    net->push_back(torch::nn::Linear(width, 4));
    net->to(device);
    inputs_ = torch::randn({8, batch_size, width}).to(device);
    optimizer.emplace(net->parameters(), 0.1);
  }

  void step() {
    const torch::Tensor x = inputs_[steps_++ % inputs_.size(0)];
    optimizer->zero_grad();
    torch::cross_entropy_loss(net->forward(x), x.slice(1, 0, 4).argmax(1)).backward();
    optimizer->step();
  }

  torch::nn::Sequential net;
  std::optional<torch::optim::SGD> optimizer;

 private:
  torch::Tensor inputs_;
  int64_t steps_ = 0;
};

// 30 steps, of which every tenth is sampled. Without `precision` the loop has only the one line.
// With it, it runs in mixed precision and recomputes the model.
inline Records watched_loop(c10::Device device, std::optional<at::ScalarType> precision,
                            const std::filesystem::path& folder) {
  std::filesystem::remove_all(folder);
  Classifier training(device, 64, 32);
  auto run = watch(*training.net, *training.optimizer, folder, WatchOptions().every(10));
  HookHandle recomputing;
  if (precision) {
    run.callbacks().add<MixedPrecision>(*precision);
    recomputing = recompute(select(*training.net, "#root"));
  }
  for (int i = 0; i < 30; ++i) {
    if (precision) {
      const auto batch = run.batch();
      training.step();
    } else {
      training.step();
    }
  }
  run.end();
  return RecordReader(folder / "run.ttrec").load();
}

// A line for each loss, gradient norm or spread of a tensor that is missing from `got`, or is off
// by more than this share.
inline std::string differences(const Records& got, const Records& want, double tolerance) {
  std::string lines;
  const auto compare = [&](const std::string& name, const auto& ours, const auto& theirs) {
    const auto is_near = [&](const Point& a, const Point& b) {
      return a.step == b.step && std::abs(a.value - b.value) <= tolerance * std::abs(b.value);
    };
    if (theirs.empty() || !std::ranges::equal(ours, theirs, is_near)) lines += name + " differs\n";
  };
  for (const char* name : {"loss", "gradient_norm"})
    compare(name, got.metric(name), want.metric(name));
  for (const ModuleRecord& module : want) {
    for (const Series& series : module.series) {
      if (!series.field.ends_with("std")) continue;
      compare(module.path + " " + series.field,
              got.series(module.path, series.direction, series.field), series.points);
    }
  }
  for (const Finding& finding : got.findings()) lines += finding.message + "\n";
  return lines;
}

}  // namespace torchtap::cases

#endif  // TORCHTAP_TESTS_CUDA_WATCHED_LOOP_H_
