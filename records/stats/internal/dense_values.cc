#include "torchtap/records/stats/internal/dense_values.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace torchtap::internal {
namespace {

bool has_plain_type(const at::Tensor& values) {
  const at::ScalarType type = values.scalar_type();
  return type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16;
}

at::Tensor as_plain(at::Tensor piece) {
  if (piece.is_complex()) piece = piece.abs();
  if (!has_plain_type(piece))
    piece = piece.to(piece.is_cpu() && piece.element_size() > 2 ? at::kDouble : at::kFloat);
  if (!piece.is_non_overlapping_and_dense()) piece = piece.contiguous();
  return piece.resolve_neg().as_strided({piece.numel()}, {1});
}

// Cuts across the dimension with the largest stride, so that each piece lies close together.
void cut(const at::Tensor& values, const std::function<void(const at::Tensor&)>& visit) {
  if (values.numel() <= DenseValues::kPieceSize) return visit(as_plain(values));
  int64_t dim = -1;
  for (int64_t d = 0; d < values.dim(); ++d) {
    if (values.size(d) > 1 && (dim < 0 || values.stride(d) > values.stride(dim))) dim = d;
  }
  const int64_t size = values.size(dim);
  const int64_t length = std::max<int64_t>(DenseValues::kPieceSize / (values.numel() / size), 1);
  for (int64_t start = 0; start < size; start += length)
    cut(values.narrow(dim, start, std::min(length, size - start)), visit);
}

}  // namespace

DenseValues::DenseValues(const at::Tensor& tensor) : values(tensor) {
  TORCH_CHECK(tensor.defined(), "Cannot summarize an undefined tensor.");
  TORCH_CHECK(!tensor.is_meta(), "Cannot summarize a meta tensor, which has no values.");
  TORCH_CHECK(!tensor.is_nested(), "Cannot summarize a nested tensor. Pass its values().");
  TORCH_CHECK(!tensor.has_storage() || tensor.storage().nbytes() > 0 || tensor.numel() == 0 ||
                  tensor._is_zerotensor(),
              "Cannot summarize a tensor whose memory has been freed.");

  if (tensor.is_mkldnn()) {
    values = tensor.detach().to_dense();
  } else if (tensor.layout() != at::kStrided) {
    values = (tensor.is_sparse() ? tensor.detach().coalesce() : tensor.detach()).values();
    unread.zeros = tensor.numel() - values.numel();
  } else if (tensor.is_quantized()) {
    values = tensor.dequantize();
  } else if (tensor._is_zerotensor()) {
    values = tensor.new_empty({0});
    unread.zeros = tensor.numel();
  }
  if (!values.is_non_overlapping_and_dense()) {
    values = values.detach();
    for (int64_t d = 0; d < values.dim(); ++d) {
      if (values.stride(d) != 0) continue;
      unread.repeats *= values.size(d);
      values = values.narrow(d, 0, 1);
    }
  }
}

bool DenseValues::is_plain() const {
  return values.is_non_overlapping_and_dense() && has_plain_type(values) && !values.is_neg();
}

void DenseValues::for_each_piece(const std::function<void(const at::Tensor&)>& visit) const {
  if (values.numel() == 0) return;
  const at::Tensor all = values.detach();
  cut(all.is_non_overlapping_and_dense() ? all.as_strided({all.numel()}, {1}) : all, visit);
}

at::Tensor floats_to_bin(const at::Tensor& values, double divisor) {
  at::Tensor x = values.detach().to(c10::promoteTypes(values.scalar_type(), at::kFloat));
  if (divisor != 1) x = x.div(divisor);
  if (x.scalar_type() == at::kFloat) return x;
  using Limits = std::numeric_limits<float>;
  const at::Tensor size = x.abs();
  const at::Tensor in_range = size.clamp(Limits::denorm_min(), Limits::max()).copysign(x);
  return in_range.where(size.gt(0).logical_and(size.lt(INFINITY)), x).to(at::kFloat);
}

}  // namespace torchtap::internal
