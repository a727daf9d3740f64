// The host's side of the fused kernel: it plans launches and reads their results.

#ifndef TORCHTAP_RECORDS_STATS_CUDA_FUSED_H_
#define TORCHTAP_RECORDS_STATS_CUDA_FUSED_H_

#include <functional>
#include <memory>

#include "torchtap/records/stats/cuda/kernel.h"
#include "torchtap/records/stats/on_device.h"

namespace torchtap::internal::cuda {

// Runs `launch.blocks` blocks of the kernel on the stream, or throws.
using Launcher = std::function<void(const Launch& launch, c10::Stream stream)>;

// At its first use on a device it is compared with ATen on small tensors, which waits once. If they
// differ, or the launcher throws, it warns and takes nothing on that device.
std::shared_ptr<FusedKernel> make_fused_kernel(Launcher launcher);

}  // namespace torchtap::internal::cuda

#endif  // TORCHTAP_RECORDS_STATS_CUDA_FUSED_H_
