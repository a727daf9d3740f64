#include "torchtap/records/stats/on_device.h"

#include <algorithm>
#include <array>
#include <utility>

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "torchtap/records/stats/internal/dense_values.h"

namespace torchtap::internal {
namespace {

std::shared_ptr<FusedKernel>& fused_kernel(c10::DeviceType type) {
  // Never destroyed: a device's runtime may be gone by then.
  static auto* const kernels =
      new std::array<std::shared_ptr<FusedKernel>, c10::COMPILE_TIME_MAX_DEVICE_TYPES>;
  return kernels->at(static_cast<size_t>(type));
}

}  // namespace

void use_fused_kernel(c10::DeviceType type, std::shared_ptr<FusedKernel> kernel) {
  fused_kernel(type) = std::move(kernel);
}

std::vector<OnDevice<Measured>> measure_on_device(std::span<const at::Tensor> tensors,
                                                  MeasureOptions options) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  std::vector<OnDevice<Measured>> results;
  std::vector<at::Tensor> launch;  // Neighbours on one device, which the fused kernel takes.
  std::vector<Unread> unread;
  const auto keep = [&](OnDevice<Tally> tally) {
    results.push_back({tally.stream, std::move(tally.parts),
                       [read = std::move(tally.read), rest = unread[results.size()]](Arrived data) {
                         return finish(read(data), rest);
                       }});
  };
  const auto flush = [&] {
    if (launch.empty()) return;
    for (auto& tally : fused_kernel(launch[0].device().type())->tally(launch, options))
      keep(std::move(tally));
    launch.clear();
  };
  for (const at::Tensor& tensor : tensors) {
    const DenseValues dense(tensor);
    unread.push_back(dense.unread);
    const c10::Device device = dense.values.device();
    const auto& kernel = fused_kernel(device.type());
    const bool is_fused =
        kernel && dense.values.numel() > 0 && dense.is_plain() && kernel->takes(dense.values);
    if (!is_fused || (!launch.empty() && launch[0].device() != device)) flush();
    if (is_fused) {
      launch.push_back(dense.values.detach().as_strided({dense.values.numel()}, {1}));
    } else {
      keep(tally_with_aten(dense.values, options));
    }
  }
  flush();
  return results;
}

}  // namespace torchtap::internal
