#include "torchtap/callbacks/run_record/collector.h"

#include <algorithm>

#include <ATen/ops/cat.h>

namespace torchtap::internal {

at::Tensor copy_of_scalar(const at::Tensor& value) {
  const bool fits_float = value.is_floating_point() && value.scalar_type() != at::kDouble;
  return value.detach()
      .to(fits_float ? at::kFloat : at::kDouble, false, /*copy=*/true)
      .reshape({1});
}

void Collector::fetch() {
  auto reads = std::exchange(reads_, {});
  for (auto first = reads.begin(); first != reads.end();) {
    const auto last = std::stable_partition(
        first, reads.end(),
        [device = first->first.device()](auto& read) { return read.first.device() == device; });
    std::vector<at::Tensor> results;
    for (auto read = first; read != last; ++read) results.push_back(read->first);
    const at::Tensor all = at::cat(results).cpu().to(at::kDouble);
    for (const auto* data = static_cast<const double*>(all.const_data_ptr()); first != last;
         ++first) {
      first->second(data);
      data += first->first.numel();
    }
  }
}

}  // namespace torchtap::internal
