// Where a module lives.
//
//   x = x.to(tt::device_of(*net).value_or(torch::kCPU));

#ifndef TORCHTAP_MODULES_DEVICES_H_
#define TORCHTAP_MODULES_DEVICES_H_

#include <memory>
#include <optional>
#include <vector>

#include <torch/arg.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/pimpl.h>

namespace torchtap {

struct DeviceOptions {
  TORCH_ARG(bool, parameters) = true;
  TORCH_ARG(bool, buffers) = true;
  TORCH_ARG(bool, recurse) = true;
};

// The distinct devices of the module's tensors, in the order of first appearance.
std::vector<torch::Device> devices(const torch::nn::Module& module,
                                   const DeviceOptions& options = {});

enum class DeviceMode {
  kFirstTensor,  // That of the first parameter, or else of the first buffer, or else nothing.
  kProxy,        // That of the latest `to()`, and at first the CPU. It needs no tensor.
  kNone,         // Nothing, for a module that spans devices.
};

// kProxy throws unless the module is an EModule, or has a DeviceProxy among its own children.
std::optional<torch::Device> device_of(const torch::nn::Module& module,
                                       DeviceMode mode = DeviceMode::kFirstTensor);

namespace internal {

struct LatestDevice {
  torch::Device latest_device = torch::kCPU;
};

template <typename Base>
class FollowsDevice : public Base, public LatestDevice {
 public:
  using Base::Base;
  using Base::to;

  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override {
    Base::to(device, dtype, non_blocking);
    latest_device = device;
  }

  void to(torch::Device device, bool non_blocking = false) override {
    Base::to(device, non_blocking);
    latest_device = device;
  }

  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override {
    std::shared_ptr<torch::nn::Module> copy = Base::clone(device);
    dynamic_cast<LatestDevice&>(*copy).latest_device = device.value_or(latest_device);
    return copy;
  }
};

}  // namespace internal

// Register one as a child, and it follows its parent's `to()`. It has no tensor, and is not saved.
class DeviceProxyImpl final
    : public internal::FollowsDevice<torch::nn::Cloneable<DeviceProxyImpl>> {
 public:
  void reset() override {}
  bool is_serializable() const override { return false; }
};
TORCH_MODULE(DeviceProxy);

}  // namespace torchtap

#endif  // TORCHTAP_MODULES_DEVICES_H_
