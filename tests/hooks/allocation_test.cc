// In a program of its own, because it replaces operator new.

#include <cstdlib>
#include <new>

#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/support.h"

namespace {
thread_local int allocations = 0;
}  // namespace

void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(size);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { std::free(block); }

namespace torchtap {
namespace {

TEST(Allocation, ForwardHooksThatReadAndReplaceMakeNone) {
  nn::Identity layer;
  const Tensor x = floats({1});
  const HookHandle hooks =
      register_forward_pre_hook(*layer, [](Call&) {}) +
      register_around_hook(*layer, [](Call& call) { call.proceed(); }) +
      register_forward_hook(*layer, [](Call& call) { call.set_output(0, call.input(0)); });
  layer(x);  // A thread's first call registers it as a reader.
  const int before = allocations;
  layer(x);
  const int after = allocations;
  EXPECT_GT(before, 0);
  EXPECT_EQ(after, before);
}

}  // namespace
}  // namespace torchtap
