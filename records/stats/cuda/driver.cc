// Launches the fused kernel through CUDA's driver, and makes it the way of all CUDA tensors. The
// driver is opened at the first launch, so that a program also starts on a machine without one.

#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <map>
#include <mutex>

#include <c10/util/ScopeExit.h>

#include "torchtap/records/stats/cuda/compile.h"
#include "torchtap/records/stats/cuda/fused.h"

namespace torchtap::internal::cuda {
namespace {

void* symbol(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* found = driver == nullptr ? nullptr : dlsym(driver, name);
  TORCH_CHECK(found != nullptr, "There is no libcuda.so.1 that has ", name, ".");
  return found;
}

// cuda.h renames some functions, so the name is expanded before it is quoted.
#define TORCHTAP_CU(function, ...)                                                                \
  [&] {                                                                                           \
    static auto* const call =                                                                     \
        reinterpret_cast<decltype(&(function))>(symbol(C10_STRINGIZE(function)));                 \
    const CUresult result = call(__VA_ARGS__);                                                    \
    TORCH_CHECK(result == CUDA_SUCCESS, #function, " gave CUDA error ", static_cast<int>(result), \
                ".");                                                                             \
  }()

struct Loaded {
  CUcontext context = nullptr;
  CUfunction function = nullptr;
};

// A thread that has launched nothing yet, such as autograd's, has no context.
void within(CUcontext context, auto work) {
  TORCHTAP_CU(cuCtxPushCurrent, context);
  const auto pop = c10::make_scope_exit([&] { TORCHTAP_CU(cuCtxPopCurrent, &context); });
  work();
}

Loaded load(c10::DeviceIndex index) {
  CUdevice device = 0;
  int major = 0;
  int minor = 0;
  TORCHTAP_CU(cuDeviceGet, &device, index);
  TORCHTAP_CU(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  TORCHTAP_CU(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  const Compiled compiled = compile_kernel((10 * major) + minor);
  Loaded loaded;
  TORCHTAP_CU(cuDevicePrimaryCtxRetain, &loaded.context, device);
  within(loaded.context, [&] {
    CUmodule module = nullptr;
    TORCHTAP_CU(cuModuleLoadData, &module, compiled.cubin.data());
    TORCHTAP_CU(cuModuleGetFunction, &loaded.function, module, kKernelName);
  });
  return loaded;
}

Loaded loaded_on(c10::DeviceIndex index) {
  static std::mutex mutex;
  static auto* const all = new std::map<c10::DeviceIndex, Loaded>;
  const std::scoped_lock lock(mutex);
  if (!all->contains(index)) all->emplace(index, load(index));
  return all->at(index);
}

void launch_on(Launch launch, c10::Stream stream) {
  const Loaded loaded = loaded_on(stream.device_index());
  std::array<void*, 1> arguments = {&launch};
  within(loaded.context, [&] {
    TORCHTAP_CU(cuLaunchKernel, loaded.function, launch.blocks, 1, 1, kThreads, 1, 1, 0,
                static_cast<CUstream>(stream.native_handle()), arguments.data(), nullptr);
  });
}

const bool kIsInUse = (use_fused_kernel(c10::kCUDA, make_fused_kernel(launch_on)), true);

}  // namespace
}  // namespace torchtap::internal::cuda
