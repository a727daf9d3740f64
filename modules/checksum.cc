#include "torchtap/modules/checksum.h"

#include <bit>
#include <cmath>
#include <string_view>

#include <ATen/ops/view_as_real.h>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "torchtap/accessor/machinery/named_tensors.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap {
namespace {

static_assert(std::endian::native == std::endian::little, "checksums are of little-endian bytes");

// Devices differ in the sign and payload that they give a NaN.
at::Tensor canonical_values(const at::Tensor& tensor) {
  at::Tensor values = tensor.detach().cpu();
  if (values.is_quantized()) values = values.dequantize();
  if (values.layout() != at::kStrided) values = values.to_dense();
  values = values.resolve_conj().resolve_neg();
  if (values.is_complex()) values = at::view_as_real(values);
  if (values.is_floating_point() && values.element_size() > 1)
    values = values.masked_fill(values.isnan(), NAN);
  return values.contiguous();
}

}  // namespace

uint32_t checksum(const torch::nn::Module& module, const ChecksumOptions& options) {
  absl::crc32c_t crc{0};
  const auto add = [&](std::string_view bytes) { crc = absl::ExtendCrc32c(crc, bytes); };
  for (const auto& item : internal::named_tensors(module, {.buffers = options.buffers(),
                                                           .frozen = !options.only_trainable(),
                                                           .duplicates = true})) {
    TORCH_CHECK(!item->is_meta() && !item->is_nested(), "Cannot take the checksum of '", item.key(),
                "': it is a meta or a nested tensor. Give it dense values first.");
    if (options.names()) add(absl::StrCat(item.key().size(), ":", item.key()));
    add(absl::StrCat(c10::toString(item->scalar_type()), "[", absl::StrJoin(item->sizes(), ","),
                     "]"));
    const at::Tensor values = canonical_values(*item);
    add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  if (options.training()) {
    for (const auto& each : internal::Snapshot(module).modules)
      add(internal::is_training(*each) ? "T" : "E");
  }
  return static_cast<uint32_t>(crc);
}

}  // namespace torchtap
