// Checks the record of a watched run on a GPU against the CPU's, and prints what watching costs.
// run_on_gpu builds and runs this. An argument names another device, such as "cpu".

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include <torch/cuda.h>

#include "torchtap/tests/cuda/watched_loop.h"

namespace torchtap::cases {
namespace {

int count_failures(c10::Device device, const std::filesystem::path& folder) {
  const Records want = watched_loop(at::kCPU, std::nullopt, folder);
  int failures = 0;
  for (const auto& [precision, tolerance] :
       {std::pair<std::optional<at::ScalarType>, double>{std::nullopt, 0.005},
        {at::kHalf, 0.02},
        {at::kBFloat16, 0.1}}) {
    const std::string wrong = differences(watched_loop(device, precision, folder), want, tolerance);
    std::printf("%s in %s\n%s", wrong.empty() ? "The record is right" : "FAILED",
                c10::toString(precision.value_or(at::kFloat)), wrong.c_str());
    failures += wrong.empty() ? 0 : 1;
  }
  return failures;
}

// Whole runs take turns, since a run would hear the backward passes of a plain loop beside it.
void print_overhead(c10::Device device, int64_t width, const std::filesystem::path& folder) {
  constexpr int kSteps = 2000;
  Classifier training(device, width, width);
  double recorded = 0;
  const auto seconds = [&](bool is_watched) {
    std::filesystem::remove_all(folder);
    std::optional<RunScope> run;
    if (is_watched)
      run = watch(*training.net, *training.optimizer, folder, WatchOptions().findings_to(nullptr));
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kSteps; ++i) training.step();
    if (device.is_cuda()) torch::cuda::synchronize();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (run) run->end();
    if (run) recorded = run->records().metric(Metric::kWatchOverhead).back().value;
    return time.count();
  };
  seconds(false);
  const double before = seconds(false);
  const double watched = seconds(true);
  const double plain = (before + seconds(false)) / 2;
  std::printf("Width %d: %.2f ms a step. Watching adds %.1f%%, and records %.1f%%.\n",
              static_cast<int>(width), 1e3 * plain / kSteps, 100 * ((watched / plain) - 1),
              100 * recorded);
}

}  // namespace
}  // namespace torchtap::cases

int main(int argc, char** argv) {
  const c10::Device device(argc > 1 ? argv[1] : "cuda");
  if (device.is_cuda() && !torch::cuda::is_available()) {
    std::puts("It builds, but this PyTorch finds no GPU.");
    return 77;
  }
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / c10::str("torchtap-on-gpu-", getpid());
  const int failures = torchtap::cases::count_failures(device, folder);
  torchtap::cases::print_overhead(device, 64, folder);
  if (!device.is_cpu()) torchtap::cases::print_overhead(device, 4096, folder);
  std::filesystem::remove_all(folder);
  return failures == 0 ? 0 : 1;
}
