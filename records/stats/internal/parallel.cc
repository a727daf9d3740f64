#include "torchtap/records/stats/internal/parallel.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include "torchtap/base/libtorch/reliance.h"

namespace torchtap::internal {

// at::parallel_for is a template, which needs this library to be built against the same OpenMP
// runtime as LibTorch. A TensorIterator runs LibTorch's own instance, here over a byte per chunk.
void for_each_chunk(int64_t size, absl::FunctionRef<void(int64_t, int64_t)> work) {
  const int64_t chunks = (size + kChunk - 1) / kChunk;
  if (chunks <= 1 || at::get_num_threads() == 1) {
    work(0, chunks);
    return;
  }
  require(Reliance::kIteratorChunks);
  const at::Tensor bytes = at::empty({chunks}, at::kByte);
  const auto* first = static_cast<const char*>(bytes.const_data_ptr());
  at::TensorIteratorConfig()
      .check_all_same_dtype(false)
      .resize_outputs(false)
      .add_output(bytes)
      .build()
      .for_each([&](char** data, const int64_t* /*strides*/,
                    int64_t count) { work(data[0] - first, data[0] - first + count); },
                /*grain_size=*/1);
}

}  // namespace torchtap::internal
