// The side table from modules to their hooks. Every function is thread-safe.

#ifndef TORCHTAP_HOOKS_INTERCEPT_TABLE_H_
#define TORCHTAP_HOOKS_INTERCEPT_TABLE_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <typeinfo>

#include <c10/util/SmallVector.h>

#include "absl/functional/function_ref.h"
#include "torchtap/hooks/intercept/hook.h"

namespace torchtap::internal {

// What readers see. A change publishes a new bucket and retires the old one.
struct Bucket {
  struct Entry {
    const torch::nn::Module* module;
    const std::string* marked_text;  // Inside whichever module lives at that address.
    const void* mark;
    std::shared_ptr<const HookList> hooks;
  };
  c10::SmallVector<Entry, 1> entries;
};

inline constexpr int kBucketBits = 16;
extern std::array<std::atomic<const Bucket*>, size_t{1} << kBucketBits> buckets;
extern std::atomic<const HookList*> global_hooks;

inline std::atomic<const Bucket*>& bucket_of(const torch::nn::Module* module) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return buckets[reinterpret_cast<uintptr_t>(module) * kGoldenRatio >> (64 - kBucketBits)];
}

// All that a module without hooks pays. May be true for one that has none.
inline bool maybe_hooked(const torch::nn::Module* module) {
  return bucket_of(module).load(std::memory_order_relaxed) != nullptr ||
         global_hooks.load(std::memory_order_relaxed) != nullptr;
}

// The module's own hooks, or null. Valid while the caller's ReadScope lives.
inline const HookList* find_hooks(const torch::nn::Module* module) {
  const Bucket* bucket = bucket_of(module).load();
  if (bucket == nullptr) return nullptr;
  for (const Bucket::Entry& entry : bucket->entries) {
    if (entry.module == module)
      return entry.mark == entry.marked_text->data() ? entry.hooks.get() : nullptr;
  }
  return nullptr;
}

// Whether the module has hooks of its own, paused or not, of any of the kinds in `kinds`.
bool has_hooks(const torch::nn::Module* module, unsigned kinds = ~0U);

// The same for a module that may be dead: whether there are hooks for one that had this mark there.
bool has_hooks_by_mark(const torch::nn::Module* address, const void* mark);

// Precondition: the hooks' modules are alive.
void insert_hooks(const Hooks& hooks);
void erase_hooks(const Hooks& hooks);

// The object of this type that lives beside the module, made on first use if `make` gives one.
// It is dropped some time after the module dies. `make` must not use the table.
std::shared_ptr<void> find_companion(torch::nn::Module& module, const std::type_info& type,
                                     absl::FunctionRef<std::shared_ptr<void>()> make);

template <typename T, typename... Args>
T& companion(torch::nn::Module& module, Args&... args) {
  return *static_cast<T*>(
      find_companion(module, typeid(T), [&] { return std::make_shared<T>(args...); }).get());
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_INTERCEPT_TABLE_H_
