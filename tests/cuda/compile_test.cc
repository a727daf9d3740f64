#include "torchtap/records/stats/cuda/compile.h"

#include <c10/util/Exception.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace torchtap::internal::cuda {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(Nvrtc, CompilesTheKernelWithWideLoadsAndNoFloat64) {
  for (const int architecture : {75, 90, 120}) {
    const Compiled compiled = compile_kernel(architecture);
    EXPECT_THAT(compiled.cubin, ::testing::StartsWith("\177ELF"));
    EXPECT_THAT(compiled.ptx, HasSubstr(std::string(".entry ") + kKernelName));
    EXPECT_THAT(compiled.ptx, ::testing::ContainsRegex("ld[.a-z]*.v4.[fbu]32"));
    EXPECT_THAT(compiled.ptx, Not(HasSubstr(".f64")));
  }
  EXPECT_THROW(compile_kernel(1), c10::Error);
}

}  // namespace
}  // namespace torchtap::internal::cuda
