// What Trainer and Checkpointer cost a loop.

#include <unistd.h>

#include <array>
#include <filesystem>
#include <vector>

#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>

#include "torchtap/benchmarks/workloads.h"
#include "torchtap/callbacks/callbacks.h"

namespace benchmarks {
namespace {

namespace tt = torchtap;
using benchmark::State;

// The model is one number, so that the difference stands out.
void trainer(State& state) {
  torch::nn::Linear net(torch::nn::LinearOptions(1, 1).bias(false));
  torch::optim::SGD optimizer(net->parameters(), 0.0);
  const std::vector<torch::Tensor> batches(2000, torch::ones({1}));
  const auto forward = [&](const torch::Tensor& x) { return net->weight * x; };
  const auto loss = [](const torch::Tensor& y, const torch::Tensor&) { return y.sum(); };
  tt::Trainer trainer(*net, optimizer);
  Samples added;
  while (state.KeepRunning()) {
    const double plain = nanoseconds([&] {
      for (const torch::Tensor& x : batches) {
        loss(forward(x), x).backward();
        optimizer.step();
        optimizer.zero_grad();
      }
    });
    added.push_back(nanoseconds([&] { trainer.fit(batches, forward, loss); }) - plain);
  }
  state.counters["ns"] = median(added) / static_cast<double>(batches.size());
}
BENCHMARK(trainer)->Name("training/trainer_batch");

// 48 MiB of weights and of Adam's moments. The time for which a save holds the loop, beside that of
// cloning those tensors, and of the write behind it.
void save(State& state) {
  torch::nn::Sequential net;
  for (int i = 0; i < 16; ++i) net->push_back(torch::nn::Linear(512, 512));
  torch::optim::Adam adam(net->parameters());
  net->forward(torch::ones({1, 512})).sum().backward();
  adam.step();
  adam.zero_grad();
  const auto folder =
      std::filesystem::temp_directory_path() / ("torchtap-benchmark-" + std::to_string(getpid()));
  tt::CallbackList callbacks;
  auto& saver = callbacks.add<tt::Checkpointer>(tt::CheckpointerOptions(folder).every(2).keep(1));
  auto run = callbacks.run(*net, tt::RunOptions().optimizer(&adam));
  run.batch().end();
  std::array<Samples, 3> times;
  while (state.KeepRunning()) {
    times[0].push_back(nanoseconds([&] {
      run.batch().end();
      run.batch().end();
    }));
    times[1].push_back(nanoseconds([&] { saver.wait(); }));
    std::vector<torch::Tensor> copies;
    times[2].push_back(nanoseconds([&] {
      for (const torch::Tensor& weight : net->parameters()) {
        const auto& moments =
            static_cast<torch::optim::AdamParamState&>(*adam.state()[weight.unsafeGetTensorImpl()]);
        copies.insert(copies.end(), {weight.detach().clone(), moments.exp_avg().clone(),
                                     moments.exp_avg_sq().clone()});
      }
    }));
  }
  state.counters["ns"] = median(times[state.range(0)]);
  run.end();
  std::filesystem::remove_all(folder);
}
BENCHMARK(save)->Name("training/save_holds_the_loop")->Arg(0);
BENCHMARK(save)->Name("training/save_writes_behind")->Arg(1);
BENCHMARK(save)->Name("training/clone_of_the_state")->Arg(2);

}  // namespace
}  // namespace benchmarks
