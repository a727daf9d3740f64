#include "torchtap/records/stats/cuda/compile.h"

#include <nvrtc.h>

#include <array>

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>

namespace torchtap::internal::cuda {
namespace {

constexpr const char* kSource =
#include "torchtap/records/stats/cuda/kernel_text.inc"
    ;

void check(nvrtcResult result) {
  TORCH_CHECK(result == NVRTC_SUCCESS, "NVRTC: ", nvrtcGetErrorString(result));
}

std::string output_of(nvrtcProgram program, auto get_size, auto get) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string text(size, '\0');
  check(get(program, text.data()));
  return text;
}

}  // namespace

Compiled compile_kernel(int architecture) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, kSource, "kernel.h", 0, nullptr, nullptr));
  const auto destroy = c10::make_scope_exit([&] { nvrtcDestroyProgram(&program); });
  const std::string target = "--gpu-architecture=sm_" + std::to_string(architecture);
  const std::array<const char*, 3> options = {target.c_str(), "--std=c++17",
                                              "--device-as-default-execution-space"};
  TORCH_CHECK(nvrtcCompileProgram(program, options.size(), options.data()) == NVRTC_SUCCESS,
              "NVRTC cannot compile it for sm_", architecture, ": ",
              output_of(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  return {output_of(program, nvrtcGetCUBINSize, nvrtcGetCUBIN),
          output_of(program, nvrtcGetPTXSize, nvrtcGetPTX)};
}

}  // namespace torchtap::internal::cuda
