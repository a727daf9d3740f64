// Compiles kernel.h with NVRTC, which needs no GPU.

#ifndef TORCHTAP_RECORDS_STATS_CUDA_COMPILE_H_
#define TORCHTAP_RECORDS_STATS_CUDA_COMPILE_H_

#include <string>

namespace torchtap::internal::cuda {

inline constexpr const char* kKernelName = "torchtap_tally";

struct Compiled {
  std::string cubin, ptx;
};

// `architecture` is 90 for compute capability 9.0. Throws with the compiler's log.
Compiled compile_kernel(int architecture);

}  // namespace torchtap::internal::cuda

#endif  // TORCHTAP_RECORDS_STATS_CUDA_COMPILE_H_
