#include "torchtap/records/stats/internal/dense_values.h"

namespace torchtap::internal {

DenseValues::DenseValues(const at::Tensor& tensor) : values(tensor) {
  TORCH_CHECK(tensor.defined(), "Cannot summarize an undefined tensor.");
  TORCH_CHECK(!tensor.is_complex(),
              "Cannot summarize a complex tensor. Pass its abs(), or its "
              "view_as_real().");
  TORCH_CHECK(!tensor.is_meta(), "Cannot summarize a meta tensor, which has no values.");
  TORCH_CHECK(!tensor.is_nested(), "Cannot summarize a nested tensor. Pass its values().");

  if (tensor.is_mkldnn()) {
    values = tensor.detach().to_dense();
  } else if (tensor.layout() != at::kStrided) {
    values = (tensor.is_sparse() ? tensor.detach().coalesce() : tensor.detach()).values();
    zeros = tensor.numel() - values.numel();
  } else if (tensor.is_quantized()) {
    values = tensor.dequantize();
  } else if (tensor._is_zerotensor()) {
    values = tensor.new_empty({0});
    zeros = tensor.numel();
  }
  if (!values.is_non_overlapping_and_dense()) {
    values = values.detach();
    for (int64_t d = 0; d < values.dim(); ++d) {
      if (values.stride(d) != 0) continue;
      repeats *= values.size(d);
      values = values.narrow(d, 0, 1);
    }
    if (!values.is_non_overlapping_and_dense()) values = values.contiguous();
  }
  if (values.is_neg()) values = values.detach().resolve_neg();
  const at::ScalarType type = values.scalar_type();
  if (type != at::kFloat && type != at::kDouble && type != at::kHalf && type != at::kBFloat16) {
    values = values.detach().to(values.element_size() <= 2 ? at::kFloat : at::kDouble);
  }
}

}  // namespace torchtap::internal
