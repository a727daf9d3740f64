#include "torchtap/modules/devices.h"

#include <algorithm>

#include "torchtap/accessor/machinery/named_tensors.h"

namespace torchtap {
namespace {

torch::Device proxy_device(const torch::nn::Module& module) {
  if (const auto* own = dynamic_cast<const internal::LatestDevice*>(&module))
    return own->latest_device;
  for (const auto& child : module.children()) {
    if (const auto* proxy = dynamic_cast<const DeviceProxyImpl*>(child.get()))
      return proxy->latest_device;
  }
  TORCH_CHECK(false, internal::class_name(typeid(module)), " has nothing that follows to(). ",
              "Register a tt::DeviceProxy as its child, or derive it from tt::EModule.");
}

}  // namespace

std::vector<torch::Device> devices(const torch::nn::Module& module, const DeviceOptions& options) {
  std::vector<torch::Device> found;
  for (const auto& tensor : internal::named_tensors(module, {.parameters = options.parameters(),
                                                             .buffers = options.buffers(),
                                                             .recurse = options.recurse()})) {
    if (std::ranges::count(found, tensor->device()) == 0) found.push_back(tensor->device());
  }
  return found;
}

std::optional<torch::Device> device_of(const torch::nn::Module& module, DeviceMode mode) {
  if (mode == DeviceMode::kNone) return std::nullopt;
  if (mode == DeviceMode::kProxy) return proxy_device(module);
  const std::vector<torch::Device> all = devices(module);
  return all.empty() ? std::nullopt : std::optional(all[0]);
}

}  // namespace torchtap
