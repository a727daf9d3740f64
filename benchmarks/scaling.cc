// Work that once grew with the square of a model's size, at one size and at ten times that. Each
// figure is for one module, or for one byte of output.

#include <sstream>
#include <string>

#include <torch/nn/modules/container/modulelist.h>

#include "torchtap/accessor/accessor.h"
#include "torchtap/benchmarks/workloads.h"
#include "torchtap/callbacks/callbacks.h"
#include "torchtap/modules/modules.h"

namespace benchmarks {
namespace {

namespace tt = torchtap;
namespace nn = torch::nn;
using benchmark::State;

void empty_series(State& state) {
  Workload linears = small_linears(state.range(0));
  tt::CallbackList callbacks;
  const auto& watch = callbacks.add<tt::HookModule>(tt::HookModuleOptions().backward(false));
  callbacks.run(*linears.model).batch().forward([&] { linears.model->forward(linears.input); });
  state.counters["ns"] = time_of(state,
                                 [&] {
                                   for (const tt::ModuleRecord& module : watch)
                                     watch.series(module.path, tt::Direction::kBackward, "mean");
                                 }) /
                         static_cast<double>(watch.size());
}
BENCHMARK(empty_series)->Name("scaling/empty_series")->Arg(500)->Arg(5000);

void swap_every_submodule(State& state) {
  Samples times;
  while (state.KeepRunning()) {
    nn::ModuleList list;
    for (int64_t i = 0; i < state.range(0); ++i) list->push_back(nn::Identity());
    tt::NamedMemberAccessor members(*list);
    times.push_back(nanoseconds([&] {
      for (int64_t i = 0; i < state.range(0); ++i)
        members.swap_submodule(std::to_string(i), nn::Identity());
    }));
  }
  state.counters["ns"] = median(times) / static_cast<double>(state.range(0));
}
BENCHMARK(swap_every_submodule)->Name("scaling/swap_submodule")->Arg(1000)->Arg(10000);

struct Nested : nn::Module {
  explicit Nested(int64_t depth) {
    if (depth > 1) inner = register_module("inner", std::make_shared<Nested>(depth - 1));
  }
  torch::Tensor forward(const torch::Tensor& x) { return inner ? inner->forward(fc(x)) : fc(x); }

  nn::Linear fc = register_module("fc", nn::Linear(4, 4));
  std::shared_ptr<Nested> inner;
};

void deep_summary(State& state) {
  Nested model(state.range(0));
  const auto summarize = [&] { return tt::model_summary(model, torch::ones({1, 4})); };
  const size_t bytes = (std::ostringstream() << summarize()).str().size();
  state.counters["ns"] = time_of(state, summarize) / static_cast<double>(bytes);
}
BENCHMARK(deep_summary)->Name("scaling/model_summary")->Arg(100)->Arg(1000);

// The heap at the end of one batch of 200 modules, each called so many times, with histograms.
void many_calls(State& state) {
  while (state.KeepRunning()) {
    nn::Sequential model;
    for (int i = 0; i < 200; ++i) model->push_back(nn::Identity());
    const torch::Tensor x = torch::randn({4096});
    const double before = heap_bytes();
    tt::CallbackList callbacks;
    callbacks.add<tt::HookModule>(tt::HookModuleOptions().histograms(true));
    auto run = callbacks.run(*model);
    auto batch = run.batch();
    for (int64_t i = 0; i < state.range(0); ++i) model->forward(x);
    const double during = heap_bytes();
    batch.end();
    state.counters["bytes"] = std::max(during, heap_bytes()) - before;
  }
}
BENCHMARK(many_calls)->Name("scaling/many_calls_memory")->Arg(100)->Arg(1000)->Iterations(1);

}  // namespace
}  // namespace benchmarks
