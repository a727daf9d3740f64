// One pass for all statistics, against ATen's operators.

#include <string>
#include <utility>

#include <ATen/ATen.h>

#include "hwy/targets.h"
#include "torchtap/benchmarks/measure.h"
#include "torchtap/records/stats/summarize.h"

namespace benchmarks {
namespace {

using benchmark::State;

// Each alternative runs several times in its turn, so that a tensor that fits the cache is there.
void compare(State& state, const at::Tensor& x,
             const std::vector<std::pair<std::string, Work>>& ways) {
  const int times = static_cast<int>(std::max<int64_t>(1, (int64_t{4} << 20) / x.numel()));
  std::vector<Work> works;
  works.reserve(ways.size());
  for (const auto& [name, work] : ways) works.push_back(repeated(times, work));
  const std::vector<Samples> samples = in_turns(state, works);
  for (size_t i = 0; i < ways.size(); ++i)
    state.counters[ways[i].first] = median(samples[i]) / times;
}

void summarize(State& state, at::ScalarType type, at::MemoryFormat format) {
  const at::Tensor x = at::randn({state.range(0) / 4096, 16, 16, 16}).to(type).contiguous(format);
  const Work reductions = [&] {
    for (const at::Tensor& result : {x.mean(), x.std(), x.min(), x.max()}) result.item<double>();
  };
  const Work ours = [&] { torchtap::summarize(x); };
  const Work sum = [&] { x.sum(); };
  compare(state, x, {{"ns", ours}, {"vs reductions", reductions}, {"vs sum", sum}});
}

void histogram(State& state) {
  const at::Tensor x = at::randn({state.range(0)});
  compare(state, x,
          {{"ns", [&] { torchtap::make_histogram(x); }},
           {"vs histc", [&] { x.histc(100); }},
           {"vs with summary",
            [&] { torchtap::internal::measure(x, {torchtap::internal::Depth::kHistogram}); }}});
}
BENCHMARK(histogram)->Name("stats/histogram")->Arg(1 << 16)->Arg(1 << 20);

const bool kRegistered = [] {
  // This variable holds ATen to AVX2, and so torchtap too.
  const char* capability = std::getenv("ATEN_CPU_CAPABILITY");  // NOLINT(concurrency-mt-unsafe)
  if (capability != nullptr && std::string(capability) == "avx2") hwy::DisableTargets(HWY_AVX2 - 1);
  for (const auto& [dtype, type] :
       {std::pair{"float32", at::kFloat}, {"float16", at::kHalf}, {"bfloat16", at::kBFloat16}}) {
    for (const auto& [layout, format] : {std::pair{"contiguous", at::MemoryFormat::Contiguous},
                                         {"channels_last", at::MemoryFormat::ChannelsLast}}) {
      benchmark::RegisterBenchmark(c10::str("stats/summarize/", dtype, "/", layout), summarize,
                                   type, format)
          ->Arg(1 << 12)
          ->Arg(1 << 16)
          ->Arg(1 << 20)
          ->Arg(1 << 24);
    }
  }
  return true;
}();

}  // namespace
}  // namespace benchmarks
