// What recording adds to a training step, and what keeping the records costs.

#include <unistd.h>

#include <ctime>
#include <filesystem>

#include "torchtap/benchmarks/workloads.h"
#include "torchtap/callbacks/callbacks.h"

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

struct ScratchFolder {
  ~ScratchFolder() { std::filesystem::remove_all(path); }
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("torchtap-benchmark-" + std::to_string(getpid()));
};

void overhead(State& state, const std::string& name, const tt::HookModuleOptions& options) {
  Workload workload(name);
  const Work step = workload.training_step();
  tt::CallbackList callbacks;
  callbacks.add<tt::HookModule>(options);
  const int steps = name == "mlp" ? 20 : 1;
  Samples added;
  while (state.KeepRunning()) {
    added.push_back(1e9 *
                    tt::measure_overhead(*workload.model, callbacks, step,
                                         tt::OverheadOptions().rounds(3).steps_per_round(steps))
                        .added);
  }
  state.counters["ns"] = median(added);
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
    benchmark::RegisterBenchmark("recording/unsampled/" + name, [name](State& state) {
      overhead(state, name, every_layer().from_step(1000));
    });
  }
  return true;
}();

}  // namespace
}  // namespace benchmarks
