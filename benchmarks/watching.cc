// What a whole run under tt::watch costs: processor time, peak memory, and kernels on a device.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include "torchtap/benchmarks/scratch_folder.h"
#include "torchtap/benchmarks/workloads.h"
#include "torchtap/callbacks/watch/watch.h"
#include "torchtap/records/formats/record_reader.h"
#include "torchtap/tests/mock_device.h"

namespace benchmarks {
namespace {

namespace tt = torchtap;

// A process that trains for some steps each time that it is given a turn. Under tt::watch it has
// the one line, with the default options.
class TrainingProcess {
 public:
  TrainingProcess(const std::function<Workload()>& make, int steps_per_turn, bool is_watched) {
    TORCH_CHECK(pipe(go_.data()) == 0 && pipe(done_.data()) == 0);
    id_ = fork();
    TORCH_CHECK(id_ >= 0);
    if (id_ > 0) return;
    train(make(), steps_per_turn, is_watched);
    std::_Exit(0);
  }

  void take_turn() const { TORCH_CHECK(send(go_, 1) && receive(done_) == 1); }
  rusage finish() const {
    rusage usage = {};
    int status = 0;
    TORCH_CHECK(send(go_, 0) && wait4(id_, &status, 0, &usage) == id_ && status == 0);
    for (const int descriptor : {go_[0], go_[1], done_[0], done_[1]}) close(descriptor);
    return usage;
  }

  const ScratchFolder folder;

 private:
  using Pipe = std::array<int, 2>;
  static bool send(const Pipe& pipe, char byte) { return write(pipe[1], &byte, 1) == 1; }
  static char receive(const Pipe& pipe) {
    char byte = 0;
    return read(pipe[0], &byte, 1) == 1 ? byte : char{0};
  }

  void train(Workload workload, int steps_per_turn, bool is_watched) const {
    // Real programs have had a second thread, after which malloc and shared_ptr take their locks.
    std::thread([] {}).join();
    const Work step = workload.training_step();
    std::optional<tt::RunScope> run;
    if (is_watched) {
      run.emplace(tt::watch(*workload.model, *workload.optimizer, folder.path,
                            tt::WatchOptions().findings_to(nullptr)));
    }
    for (; receive(go_) == 1; send(done_, 1)) {
      for (int i = 0; i < steps_per_turn; ++i) step();
    }
  }

  Pipe go_ = {}, done_ = {};
  pid_t id_ = 0;
};

double processor_nanoseconds(const rusage& usage) {
  return (1e9 * static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec)) +
         (1e3 * static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec));
}

// From the start of the process to the last page, on all threads. The plain and the watched process
// take short turns, so that both meet the same noise. The control watches neither.
void whole_run(benchmark::State& state, const std::string& name, int turns, int steps_per_turn,
               bool is_watched) {
  const auto make = [&] { return Workload(name); };
  Samples added;
  while (state.KeepRunning()) {
    const TrainingProcess plain(make, steps_per_turn, false);
    const TrainingProcess other(make, steps_per_turn, is_watched);
    for (int turn = 0; turn < turns; ++turn) {
      plain.take_turn();
      other.take_turn();
    }
    const double without = processor_nanoseconds(plain.finish());
    added.push_back(100 * ((processor_nanoseconds(other.finish()) / without) - 1));
    if (!is_watched) continue;
    const tt::Records records = tt::RecordReader(other.folder.path / "run.ttrec").load();
    state.counters["norms"] = static_cast<double>(records.metric("gradient_norm").size());
    state.counters["samples"] =
        static_cast<double>(records.series("", tt::Direction::kForward, "std").size());
    state.counters["recorded"] = 100 * records.metric("watch_overhead").back().value;
  }
  state.counters["percent"] = median(added);
}

// What watching adds to the peak of a model with 128 MB of weights, in so many layers.
void peak_memory(benchmark::State& state) {
  const int64_t layers = state.range(0);
  const auto make = [&] {
    const auto width = static_cast<int64_t>(std::sqrt((int64_t{32} << 20) / layers));
    Workload workload("");
    for (int64_t i = 0; i < layers; ++i) workload.model->push_back(torch::nn::Linear(width, width));
    workload.input = torch::randn({8, width});
    return workload;
  };
  const auto peak = [&](bool is_watched) {
    const TrainingProcess process(make, 20, is_watched);
    process.take_turn();
    return 1024.0 * static_cast<double>(process.finish().ru_maxrss);
  };
  while (state.KeepRunning()) state.counters["bytes"] = peak(true) - peak(false);
}
BENCHMARK(peak_memory)->Name("watching/peak_memory")->Arg(2)->Arg(32)->Iterations(1);

// What watching adds to a step that is neither sampled nor examined, for 40 parameters.
void kernels(benchmark::State& state) {
  Workload workload = small_linears(20);
  workload.model->to(tt::mock::kDevice);
  workload.input = workload.input.to(tt::mock::kDevice);
  const Work step = workload.training_step();
  const auto usual_count = [&] {
    Samples counts;
    for (int i = 0; i < 100; ++i) {
      tt::mock::next_step();
      step();
      counts.push_back(static_cast<double>(tt::mock::kernels));
    }
    return median(counts);
  };
  while (state.KeepRunning()) {
    const double plain = usual_count();
    const ScratchFolder folder;
    const auto run = tt::watch(*workload.model, *workload.optimizer, folder.path,
                               tt::WatchOptions().every(1000).findings_to(nullptr));
    state.counters["kernels"] = usual_count() - plain;
  }
}

const bool kRegistered = [] {
  struct Length {
    const char* model;
    int turns, steps_per_turn;
  };
  for (const auto& [model, turns, steps] : std::to_array<Length>(
           {{"mlp", 500, 20}, {"cnn", 2000, 1}, {"resnet18", 500, 1}, {"transformer", 2000, 1}})) {
    for (const bool is_watched : {true, false}) {
      benchmark::RegisterBenchmark(
          c10::str("watching/", is_watched ? "whole_run/" : "control/", model), whole_run, model,
          turns, steps, is_watched)
          ->Iterations(1);
    }
  }
  // It comes last, since a process that has used a device cannot fork and then run backward.
  benchmark::RegisterBenchmark("watching/kernels", kernels)->Iterations(1);
  return true;
}();

}  // namespace
}  // namespace benchmarks
