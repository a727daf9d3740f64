// What recording adds to a training step, and what keeping the records costs.

#include <chrono>
#include <ctime>
#include <filesystem>

#include <torch/optim/sgd.h>

#include "torchtap/benchmarks/scratch_folder.h"
#include "torchtap/benchmarks/workloads.h"
#include "torchtap/callbacks/callbacks.h"
#include "torchtap/callbacks/diagnosis/exam_plan.h"

namespace benchmarks {
namespace {

namespace tt = torchtap;
using benchmark::State;

// The leaves, and attention, whose only child is never called.
tt::HookModuleOptions every_layer() {
  return tt::HookModuleOptions().every(1).select([](torch::nn::Module& model) {
    return tt::select_all(model).leaves() |
           tt::select(model, "MultiheadAttention", tt::SelectOptions().allow_empty(true));
  });
}

// One run, whose batches take turns with plain steps. A step of ResNet-18 varies by more than the
// recorder costs, so it takes many pairs. `control` shows what that resolves.
void overhead(State& state, const std::string& name, const tt::HookModuleOptions& options) {
  Workload workload(name);
  const Work step = workload.training_step();
  tt::CallbackList callbacks;
  callbacks.add<tt::HookModule>(options);
  auto run = callbacks.run(*workload.model);
  state.counters["ns"] = added_time(state, step, [&] {
    const auto scope = run.batch();
    step();
  });
  state.SetLabel("recording/plain/" + name);
}

// What HealthCheck adds to each of a run's first 1,000 batches. Only those around its exams are
// run, with empty batches for the rest. Each place in the run gets its own median.
void health_check(State& state, const std::string& name) {
  constexpr int64_t kSteps = 1000;
  Workload workload(name);
  const Work step = workload.training_step();
  step();
  torch::optim::SGD optimizer(workload.model->parameters(), 0.01);  // It only lists them.
  std::vector<Samples> added(kSteps);
  while (state.KeepRunning()) {
    tt::CallbackList callbacks;
    callbacks.add<tt::HealthCheck>();
    auto run = callbacks.run(*workload.model, tt::RunOptions().optimizer(&optimizer));
    for (int64_t i = 0; i < kSteps; ++i) {
      const bool is_exam = tt::internal::next_exam(i) == i;
      const double with = nanoseconds([&] {
        const auto batch = run.batch();
        if (is_exam) step();
      });
      added[i].push_back(with - (is_exam ? nanoseconds(step) : 0));
    }
  }
  double sum = 0;
  for (const Samples& each : added) sum += median(each);
  state.counters["ns"] = sum / kSteps;
  state.SetLabel("recording/plain/" + name);
}

double cpu_nanoseconds_of_other_threads() {
  const auto read = [](clockid_t clock) {
    timespec time = {};
    clock_gettime(clock, &time);
    return (1e9 * static_cast<double>(time.tv_sec)) + static_cast<double>(time.tv_nsec);
  };
  return read(CLOCK_PROCESS_CPUTIME_ID) - read(CLOCK_THREAD_CPUTIME_ID);
}

// Counts the writers' own threads too, as if they had no core to spare.
void writers(State& state) {
  const ScratchFolder folder;
  Workload cnn("cnn");
  const Work step = cnn.training_step();
  bool writing = false;
  tt::CallbackList callbacks;
  callbacks.add<tt::HookModule>(every_layer().when([&](int64_t, tt::Phase) { return !writing; }));
  auto& watch = callbacks.add<tt::HookModule>(
      every_layer().when([&](int64_t, tt::Phase) { return writing; }));
  watch.add_sink(std::make_shared<tt::RecordWriter>(folder.path / "run.ttrec"));
  watch.add_sink(std::make_shared<tt::TensorBoardWriter>(folder.path));
  auto run = callbacks.run(*cnn.model);
  const auto batch = [&](bool write) -> Work {
    return [&, write] {
      writing = write;
      const auto scope = run.batch();
      step();
    };
  };
  const double before = cpu_nanoseconds_of_other_threads();
  const double added = added_time(state, batch(false), batch(true));
  run.end();
  state.counters["ns"] = added + ((cpu_nanoseconds_of_other_threads() - before) /
                                  static_cast<double>(state.iterations() + 1));
  state.SetLabel("recording/plain/cnn");
}
BENCHMARK(writers)->Name("recording/writers/cnn");

// For each of ten values in a batch, with all that follows on the training thread.
void log_doubles(State& state) {
  const ScratchFolder folder;
  Workload linears = small_linears(1);
  auto run = tt::watch(*linears.model, folder.path,
                       tt::WatchOptions().every(int64_t{1} << 40).page(false));
  std::vector<std::string> names;
  for (char c = '0'; c <= '9'; ++c) names.push_back(std::string("accuracy_") + c);
  const auto batches = [&](size_t values) {
    return repeated(10, [&, values] {
      const auto batch = run.batch();
      for (size_t i = 0; i < values; ++i) batch.log(names[i], 0.5);
    });
  };
  state.counters["ns"] = added_time(state, batches(0), batches(10)) / 100;
}
BENCHMARK(log_doubles)->Name("records/log");

// The heap after so many steps of three metrics under tt::watch.
void metric_memory(State& state) {
  while (state.KeepRunning()) {
    const ScratchFolder folder;
    Workload linears = small_linears(1);
    const double before = heap_bytes();
    auto run = tt::watch(*linears.model, folder.path,
                         tt::WatchOptions().every(int64_t{1} << 40).page(false));
    for (int64_t i = 0; i < state.range(0); ++i)
      run.batch().log("accuracy", static_cast<double>(i % 100));
    state.counters["bytes"] = heap_bytes() - before;
  }
}
BENCHMARK(metric_memory)->Name("records/metric_memory")->Arg(100000)->Arg(1000000)->Iterations(1);

void record_forwards(tt::CallbackList& callbacks, int64_t steps) {
  Workload linears = small_linears(16);
  const torch::NoGradGuard no_grad;
  auto run = callbacks.run(*linears.model);
  for (int64_t i = 0; i < steps; ++i)
    run.batch().forward([&] { linears.model->forward(linears.input); });
}

// The heap after so many steps of 144 series, at the default limit.
void memory(State& state) {
  while (state.KeepRunning()) {
    const double before = heap_bytes();
    tt::CallbackList callbacks;
    callbacks.add<tt::HookModule>(every_layer());
    record_forwards(callbacks, state.range(0));
    state.counters["bytes"] = heap_bytes() - before;
  }
}
BENCHMARK(memory)->Name("records/memory")->Arg(25000)->Arg(100000)->Iterations(1);

// Streams a file of so many steps. Reports the time for each, or the most heap that was held.
void read(State& state, bool report_memory) {
  const ScratchFolder folder;
  tt::CallbackList callbacks;
  callbacks.add<tt::HookModule>(every_layer())
      .add_sink(std::make_shared<tt::RecordWriter>(folder.path / "run.ttrec"));
  record_forwards(callbacks, state.range(0));
  const double before = heap_bytes();
  double most = 0;
  const double time = time_of(state, [&] {
    tt::RecordReader reader(folder.path / "run.ttrec");
    while (const auto record = reader.next()) {
      if (report_memory && record->step % 500 == 0) most = std::max(most, heap_bytes() - before);
    }
  });
  state.counters[report_memory ? "bytes" : "ns"] =
      report_memory ? most : time / static_cast<double>(state.range(0));
}
BENCHMARK_CAPTURE(read, time, false)->Name("records/read")->Arg(2000)->Arg(20000)->Iterations(3);
BENCHMARK_CAPTURE(read, memory, true)
    ->Name("records/read_memory")
    ->Arg(2000)
    ->Arg(20000)
    ->Iterations(1);

const bool kRegistered = [] {
  for (const std::string name : kModels) {
    benchmark::RegisterBenchmark("recording/every_batch/" + name,
                                 [name](State& state) { overhead(state, name, every_layer()); });
    benchmark::RegisterBenchmark("recording/control/" + name, [name](State& state) {
      Workload workload(name);
      const Work step = workload.training_step();
      state.counters["ns"] = added_time(state, step, step);
      state.SetLabel("recording/plain/" + name);
    });
    benchmark::RegisterBenchmark("recording/health_check/" + name,
                                 [name](State& state) { health_check(state, name); });
    benchmark::RegisterBenchmark("recording/unsampled/" + name, [name](State& state) {
      overhead(state, name, every_layer().from_step(int64_t{1} << 40));
    });
  }
  return true;
}();

}  // namespace
}  // namespace benchmarks
