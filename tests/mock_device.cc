#include "torchtap/tests/mock_device.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

namespace torchtap::mock {
namespace {

thread_local int depth = 0;
std::atomic<intptr_t> step = 1;
// An event holds its step, above the count of that step's kernels so far.
constexpr int kStepShift = 32;

struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t n) override {
    void* p = std::calloc(n + 64, 1);
    return {p, p, &std::free, kDevice};
  }
  void copy_data(void* to, const void* from, size_t n) const override {
    default_copy_data(to, from, n);
  }
};
Allocator allocator;

struct Guard : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kDevice.type(); }
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  c10::Device getDevice() const override { return kDevice; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Stream getStream(c10::Device) const override {
    return c10::Stream(c10::Stream::DEFAULT, kDevice);
  }
  c10::Stream getDefaultStream(c10::Device d) const override { return getStream(d); }
  c10::Stream exchangeStream(c10::Stream s) const override { return s; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(device_count);
  }
  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    *event = reinterpret_cast<void*>((step << kStepShift) + kernels);  // NOLINT(*-no-int-to-ptr)
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void* event) const override {
    return reinterpret_cast<intptr_t>(event) >> kStepShift < step;
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK(times_events, "This device has no clock.");
    return static_cast<double>(reinterpret_cast<intptr_t>(end) - reinterpret_cast<intptr_t>(start));
  }
  bool queryStream(const c10::Stream&) const override { return true; }
  void synchronizeEvent(void* event) const override { waits += !queryEvent(event); }
  void synchronizeStream(const c10::Stream&) const override { ++waits; }
  void synchronizeDevice(c10::DeviceIndex) const override { ++waits; }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  void init() const override {}
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetAllocator(c10::kCPU); }
};

at::Tensor on_host(const at::Tensor& t) {
  if (t.is_cpu()) return t;
  return at::from_blob(const_cast<void*>(t.const_data_ptr()), t.sizes(), t.strides(),
                       at::TensorOptions(t.scalar_type()));
}

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> type,
                 std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &allocator,
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(type), format);
}
at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                         std::optional<at::ScalarType> type, std::optional<at::Layout>,
                         std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, &allocator,
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(type));
}
at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (depth == 0 && to.is_cpu()) ++copies, waits += !non_blocking;
  if (depth == 0 && !to.is_cpu())
    ++kernels, bytes += static_cast<int64_t>(to.nbytes()),
        doubles += to.scalar_type() == at::kDouble;
  on_host(to).copy_(on_host(from));
  return to;
}
// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): the operator's signature.
const at::Tensor& resize(const at::Tensor& t, at::IntArrayRef size,
                         std::optional<at::MemoryFormat>) {
  if (t.sizes() == size) return t;
  t.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  const size_t need = (t.numel() + t.storage_offset()) * t.itemsize();
  if (need > t.storage().nbytes())
    t.storage().set_data_ptr_noswap(allocator.allocate(need)), t.storage().set_nbytes(need);
  return t;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)
at::Tensor copy_from_and_resize(const at::Tensor& from, const at::Tensor& to) {
  return copy_from(from, (resize)(to, from.sizes(), std::nullopt), false);
}
at::Scalar item(const at::Tensor& t) {
  waits += depth == 0;
  return on_host(t).item();
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  struct Nest {
    Nest() { ++depth; }
    ~Nest() { --depth; }
  };
  {
    Nest nest;
    at::native::cpu_fallback(op, stack);
  }
  if (depth > 0) return;
  ++kernels;
  for (const auto& result : torch::jit::last(*stack, op.schema().returns().size())) {
    if (!result.isTensor() || !result.toTensor().defined()) continue;
    bytes += static_cast<int64_t>(result.toTensor().nbytes());
    doubles += result.toTensor().scalar_type() == at::kDouble;
  }
}

bool install() {
  static Guard guard;
  static Hooks hooks;
  c10::register_privateuse1_backend("mock");
  c10::impl::DeviceGuardImplRegistrar(kDevice.type(), &guard);
  at::RegisterPrivateUse1HooksInterface(&hooks);
  c10::SetAllocator(kDevice.type(), &allocator);
  static auto ops = MAKE_TORCH_LIBRARY_IMPL(aten, PrivateUse1);
  ops.impl("empty.memory_format", empty)
      .impl("empty_strided", empty_strided)
      .impl("resize_", resize);
  ops.impl("_copy_from", copy_from)
      .impl("_copy_from_and_resize", copy_from_and_resize)
      .impl("_local_scalar_dense", item);
  ops.impl("as_strided", at::native::as_strided_tensorimpl)
      .impl("view", at::native::view)
      .impl("_reshape_alias", at::native::_reshape_alias);
  ops.impl("_has_compatible_shallow_copy_type",
           [](const at::Tensor&, const at::Tensor&) { return true; });  // For Module::to.
  static auto rest = MAKE_TORCH_LIBRARY_IMPL(_, PrivateUse1);
  rest.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
  return true;
}

// Autograd counts the devices at its first pass.
const bool kInstalled = install();

}  // namespace

void next_step() {
  ++step;
  kernels = bytes = doubles = copies = waits = 0;
}

}  // namespace torchtap::mock
