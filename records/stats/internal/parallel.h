#ifndef TORCHTAP_RECORDS_STATS_INTERNAL_PARALLEL_H_
#define TORCHTAP_RECORDS_STATS_INTERNAL_PARALLEL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace torchtap::internal {

inline constexpr int64_t kChunk = int64_t{1} << 17;

// Cuts `size` elements into chunks, and hands ranges of chunk numbers to LibTorch's threads.
void for_each_chunk(int64_t size, absl::FunctionRef<void(int64_t begin, int64_t end)> work);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_INTERNAL_PARALLEL_H_
