// Holds what `tt::capture` takes, by module path and call.
//
//   tt::ActivationCache cache;
//   auto capturing = tt::capture(tt::select(*net, "Conv2d"), cache);
//   net->forward(x);
//   cache.at("features.0");     // The latest call.
//   cache.at("features.0", 0);  // The first call since the cache was made or cleared.
//
// A gradient lies under the number of its forward call, and a later backward pass replaces it.

#ifndef TORCHTAP_HOOKS_ACTIVATION_CACHE_H_
#define TORCHTAP_HOOKS_ACTIVATION_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torchtap/hooks/call_numbers.h"

namespace torchtap {

// Where in a call a ready-made hook works.
enum class Site : uint8_t { kInput, kOutput, kGradOutput, kGradInput };

namespace internal {
class CacheState;
}  // namespace internal

// Thread-safe. Hooks follow a cache that is moved; a moved-from cache may only be destroyed or
// assigned to.
class ActivationCache {
 public:
  static constexpr size_t kWholeHistory = std::numeric_limits<size_t>::max();

  // Keeps the latest `calls_kept` calls of each module, so that memory stays flat. The default
  // covers a module that one forward pass uses several times; 1 uses the least memory.
  explicit ActivationCache(size_t calls_kept = 8);
  ActivationCache(ActivationCache&&) noexcept = default;
  ActivationCache& operator=(ActivationCache&&) noexcept = default;

  // The first tensor captured in a call, and all of them. Both throw if the call is not held.
  at::Tensor at(const std::string& path, std::optional<size_t> call = std::nullopt) const;
  std::vector<at::Tensor> all_at(const std::string& path,
                                 std::optional<size_t> call = std::nullopt) const;

  // One more than the number of the latest call that was captured.
  size_t calls(const std::string& path) const;
  bool contains(const std::string& path) const { return calls(path) > 0; }
  // In the order of first capture.
  std::vector<std::string> paths() const;
  size_t size() const { return paths().size(); }
  void clear();

 private:
  friend class CacheRef;
  std::shared_ptr<internal::CacheState> state_;
};

// A weak reference to a cache, which is how hooks hold one. Copies share their target: keep a
// copy, and `point_at` redirects the hooks that were given it. Using a dead cache throws.
class CacheRef {
 public:
  CacheRef(ActivationCache& cache);  // NOLINT(google-explicit-constructor)
  void point_at(ActivationCache& cache) const;

  // Counts a forward call of the module. Without such a number, `store` counts one itself.
  CallNumber number_call(const std::string& path) const;
  void store(const std::string& path, Site site, std::vector<at::Tensor> tensors,
             std::optional<size_t> call = std::nullopt) const;
  std::vector<at::Tensor> load(const std::string& path, std::optional<size_t> call) const;

 private:
  struct Target;
  std::shared_ptr<internal::CacheState> lock(const std::string& path) const;
  std::shared_ptr<Target> target_;
};

// An activation that is looked up only when a hook fires.
struct CacheProxy {
  CacheRef cache;
  // By default the hooked module's own path, and the latest call.
  std::optional<std::string> path = std::nullopt;
  std::optional<size_t> call = std::nullopt;
};

}  // namespace torchtap

#endif  // TORCHTAP_HOOKS_ACTIVATION_CACHE_H_
