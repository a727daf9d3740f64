// Timing that survives a noisy machine: alternatives take turns, and medians are reported.
//
// A benchmark reports its figure in a counter named after the unit: "ns", "bytes", "speedup",
// "percent" or "kernels".
// A counter "vs NAME" is the time of another way to do the work, measured in the same turns. The
// label names the benchmark of the floor program that the figure is added to.

#ifndef TORCHTAP_BENCHMARKS_MEASURE_H_
#define TORCHTAP_BENCHMARKS_MEASURE_H_

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

namespace benchmarks {

using Work = std::function<void()>;
using Samples = std::vector<double>;

inline double median(Samples samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

inline double nanoseconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

// For work that is too short for the clock.
Work repeated(int times, auto work) {
  return [times, work = std::move(work)]() mutable {
    for (int i = 0; i < times; ++i) work();
  };
}

// The times of each alternative. Each iteration starts with another one.
inline std::vector<Samples> in_turns(benchmark::State& state, const std::vector<Work>& works) {
  for (const Work& work : works) work();
  std::vector<Samples> times(works.size());
  size_t first = 0;
  while (state.KeepRunning()) {
    for (size_t i = 0; i < works.size(); ++i) {
      const size_t turn = (first + i) % works.size();
      times[turn].push_back(nanoseconds(works[turn]));
    }
    ++first;
  }
  return times;
}

inline double time_of(benchmark::State& state, const Work& work) {
  return median(in_turns(state, {work})[0]);
}

// The median of the paired differences.
inline double added_time(benchmark::State& state, const Work& without, const Work& with) {
  std::vector<Samples> times = in_turns(state, {without, with});
  for (size_t i = 0; i < times[0].size(); ++i) times[1][i] -= times[0][i];
  return median(times[1]);
}

inline double heap_bytes() {
  const auto info = mallinfo2();
  return static_cast<double>(info.uordblks + info.hblkhd);
}

}  // namespace benchmarks

#endif  // TORCHTAP_BENCHMARKS_MEASURE_H_
