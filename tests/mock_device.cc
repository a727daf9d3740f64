#include "torchtap/tests/mock_device.h"

#include <algorithm>
#include <array>
#include <functional>
#include <mutex>
#include <utility>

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
thread_local c10::StreamId this_stream = 0;
std::atomic<intptr_t> step = 1;
std::atomic<int64_t> bytes_in_use = 0;

// For each stream, how many of its kernels are known to have finished.
using Clock = std::array<int64_t, 2>;
std::mutex clocks_mutex;
std::array<Clock, 2> clocks = {};

void order_after(const Clock& done, Clock& waiting) {
  for (size_t i = 0; i < done.size(); ++i) waiting[i] = std::max(waiting[i], done[i]);
}

// What the host has seen to be done comes before all later work.
void note_done(Clock done) {
  TORCH_CHECK(!is_capturing, "The host cannot ask for a stream or an event during a capture.");
  const std::scoped_lock lock(clocks_mutex);
  for (Clock& each : clocks) order_after(done, each);
}

Clock clock_of(c10::StreamId stream) {
  const std::scoped_lock lock(clocks_mutex);
  return clocks.at(stream);
}

struct Event {
  intptr_t step;
  int64_t kernels;
  Clock clock;
};

struct Memory {
  explicit Memory(size_t size)
      : size(static_cast<int64_t>(size)), data(std::calloc(size + 64, 1)) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { std::free(data); }

  int64_t size;
  void* data;
  Clock read = {}, written = {};
};

void note_peak(int64_t temporaries) {
  peak_bytes = std::max<int64_t>(peak_bytes, bytes_in_use + temporaries);
}

void note_use(const at::Tensor& tensor, bool writes) {
  if (!tensor.defined() || tensor.is_cpu() || !tensor.has_storage()) return;
  auto* memory = static_cast<Memory*>(tensor.storage().data_ptr().get_context());
  if (memory == nullptr) return;
  const std::scoped_lock lock(clocks_mutex);
  Clock& clock = clocks.at(this_stream);
  const c10::StreamId other = 1 - this_stream;
  races += memory->written[other] > clock[other] || (writes && memory->read[other] > clock[other]);
  (writes ? memory->written : memory->read)[this_stream] = ++clock[this_stream];
}

struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t n) override {
    auto* memory = new Memory(n);
    bytes_in_use += memory->size;
    if (depth == 0) note_peak(0);
    const auto free = [](void* context) {
      bytes_in_use -= static_cast<Memory*>(context)->size;
      delete static_cast<Memory*>(context);
    };
    return {memory->data, memory, free, kDevice};
  }
  void copy_data(void* to, const void* from, size_t n) const override {
    default_copy_data(to, from, n);
  }
};
Allocator allocator;

// It says no `override`, since an older LibTorch has no such function.
struct Capturing : c10::impl::DeviceGuardImplInterface {
  // NOLINTNEXTLINE(modernize-use-override)
  bool isStreamCapturing(const c10::Stream&) const { return is_capturing; }
};

struct Guard : Capturing {
  c10::DeviceType type() const override { return kDevice.type(); }
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  c10::Device getDevice() const override { return kDevice; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Stream getStream(c10::Device) const override {
    return this_stream == 0 ? kDefaultStream : kSideStream;
  }
  c10::Stream getDefaultStream(c10::Device) const override { return kDefaultStream; }
  c10::Stream getStreamFromGlobalPool(c10::Device, bool) const override { return kSideStream; }
  c10::Stream exchangeStream(c10::Stream s) const override {
    return std::exchange(this_stream, s.id()) == 0 ? kDefaultStream : kSideStream;
  }
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(device_count);
  }
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex,
              c10::EventFlag) const override {
    destroyEvent(std::exchange(*event, new Event{step, kernels, clock_of(stream.id())}), 0);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    const std::scoped_lock lock(clocks_mutex);
    order_after(static_cast<Event*>(event)->clock, clocks.at(stream.id()));
  }
  bool queryEvent(void* event) const override {
    const bool is_done = static_cast<Event*>(event)->step < step;
    note_done(is_done ? static_cast<Event*>(event)->clock : Clock());
    return is_done;
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK(times_events, "This device has no clock.");
    return static_cast<double>(static_cast<Event*>(end)->kernels -
                               static_cast<Event*>(start)->kernels);
  }
  bool queryStream(const c10::Stream&) const override { return true; }
  void synchronizeEvent(void* event) const override {
    waits += !queryEvent(event);
    note_done(static_cast<Event*>(event)->clock);
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    ++waits;
    note_done(clock_of(stream.id()));
  }
  void synchronizeDevice(c10::DeviceIndex) const override {
    ++waits;
    for (const c10::StreamId stream : {0, 1}) note_done(clock_of(stream));
  }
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
  if (depth == 0) note_use(from, false), note_use(to, true);
  if (depth == 0 && to.is_cpu() && !non_blocking) note_done(clock_of(this_stream));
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
  if (depth == 0) ++waits, note_use(t, false), note_done(clock_of(this_stream));
  return on_host(t).item();
}

void for_each_tensor(const c10::IValue& value,
                     const std::function<void(const at::Tensor&)>& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& each : value.toListRef()) for_each_tensor(each, visit);
}

// Returns the bytes of temporaries: CUDA counts by summing a mask, which it first widens to int64.
int64_t check_arguments(const c10::FunctionSchema& schema, const torch::jit::Stack& stack) {
  const std::string& name = schema.name();
  int64_t temporaries = 0;
  for (size_t i = 0;
       const c10::IValue& value : torch::jit::last(stack, schema.arguments().size())) {
    const c10::Argument& argument = schema.arguments()[i++];
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      TORCH_CHECK(!tensor.is_cpu() || tensor.dim() == 0 || argument.name() == "indices", name,
                  " has got tensors on two devices.");
      note_use(tensor, argument.alias_info() != nullptr && argument.alias_info()->isWrite());
      if (name == "aten::count_nonzero" ||
          (name == "aten::sum" && tensor.scalar_type() == at::kBool))
        temporaries += 9 * tensor.numel();
    });
  }
  return temporaries;
}

struct Nest {
  Nest() { ++depth; }
  ~Nest() { --depth; }
};

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const int64_t temporaries = depth == 0 ? check_arguments(op.schema(), *stack) : 0;
  {
    const Nest nest;
    at::native::cpu_fallback(op, stack);
  }
  if (depth > 0) return;
  ++kernels;
  note_peak(temporaries);
  for (const auto& result : torch::jit::last(*stack, op.schema().returns().size())) {
    for_each_tensor(result, [](const at::Tensor& tensor) {
      bytes += static_cast<int64_t>(tensor.nbytes());
      doubles += tensor.scalar_type() == at::kDouble;
      note_use(tensor, true);
    });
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
  // One kernel, as on CUDA. Other backends run one for each tensor.
  ops.impl("_foreach_norm.Scalar", torch::CppFunction::makeFromBoxedFunction<&fallback>());
  // Autocast can be switched on, and casts nothing.
  static auto autocast = MAKE_TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1);
  autocast.fallback(torch::CppFunction::makeFallthrough());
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
  peak_bytes = bytes_in_use.load();
}

void wait_for(c10::Stream waiting, c10::Stream other) {
  const std::scoped_lock lock(clocks_mutex);
  order_after(clocks.at(other.id()), clocks.at(waiting.id()));
}

}  // namespace torchtap::mock
