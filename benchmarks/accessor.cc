// What it costs, for each tensor, to run a model with other tensors. The argument counts tensors.

#include "torchtap/accessor/accessor.h"

#include "torchtap/benchmarks/workloads.h"

namespace benchmarks {
namespace {

namespace tt = torchtap;
using benchmark::State;

tt::TensorMap substitutes_for(const torch::nn::Module& model) {
  tt::TensorMap tensors = model.named_parameters();
  for (auto& item : tensors) *item = item->detach().clone().requires_grad_();
  return tensors;
}

void functional_call(State& state) {
  Workload linears = small_linears(state.range(0) / 2);
  const tt::TensorMap tensors = substitutes_for(*linears.model);
  const Work plain = [&] { linears.model->forward(linears.input); };
  const Work functional = [&] { tt::functional_call(*linears.model, tensors, linears.input); };
  state.counters["ns"] = added_time(state, plain, functional) / static_cast<double>(tensors.size());
  state.SetLabel("accessor/plain/forward");
}
BENCHMARK(functional_call)->Name("accessor/functional_call")->Arg(100)->Arg(1000)->Arg(10000);

void prepared_swap(State& state) {
  Workload linears = small_linears(state.range(0) / 2);
  const tt::TensorMap tensors = substitutes_for(*linears.model);
  tt::SwapPlan plan = tt::NamedMemberAccessor(*linears.model).prepare(tensors.keys());
  const std::vector<torch::Tensor> values = tensors.values();
  state.counters["ns"] = time_of(state, [&] { plan.scoped_swap(values).restore(); }) /
                         static_cast<double>(values.size());
  state.SetLabel("accessor/plain/forward");
}
BENCHMARK(prepared_swap)->Name("accessor/prepared_swap")->Arg(100)->Arg(1000)->Arg(10000);

}  // namespace
}  // namespace benchmarks
