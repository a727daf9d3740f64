#include <cstddef>
#include <cstdint>

#include "torchtap/tests/fuzz/weights.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry point.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  torchtap::check_weights({reinterpret_cast<const char*>(data), size});
  return 0;
}

// LibTorch's zip reader leaks its directory if its constructor throws.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:mz_zip_\n"; }
