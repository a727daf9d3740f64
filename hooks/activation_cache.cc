#include "torchtap/hooks/activation_cache.h"

#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "torchtap/base/messages.h"

namespace torchtap {
namespace internal {

class CacheState {
 public:
  explicit CacheState(size_t calls_kept) : calls_kept_(calls_kept) {}

  CallNumber number_call(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    return entries_[path].numbers.next();
  }

  void store(const std::string& path, Site site, std::vector<at::Tensor> tensors,
             std::optional<size_t> call) {
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_[path];
    if (entry.latest.empty()) {
      entry.site = site;
      paths_.push_back(path);
    }
    TORCH_CHECK(entry.site == site, "The cache already holds '", path,
                "' from another site. Use one cache for each site, or clear() it.");
    entry.latest[call ? *call : entry.numbers.next().index] = std::move(tensors);
    if (entry.latest.size() > calls_kept_) entry.latest.erase(entry.latest.begin());
  }

  std::vector<at::Tensor> load(const std::string& path, std::optional<size_t> call) const {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(path);
    TORCH_CHECK(found != entries_.end() && found->second.calls() > 0,
                "The cache holds nothing for '", path, "': it is not captured, or has not run. ",
                nearest_names(path, paths_));
    const Entry& entry = found->second;
    const size_t wanted = call.value_or(entry.calls() - 1);
    TORCH_CHECK(wanted < entry.calls(), "'", path, "' was captured ", entry.calls(),
                " time(s), so there is no call ", wanted, ".");
    TORCH_CHECK(wanted >= entry.latest.begin()->first || entry.latest.size() < calls_kept_, "Call ",
                wanted, " of '", path, "' is gone: the cache keeps the ", "latest ", calls_kept_,
                ". Make it with a larger calls_kept, or kWholeHistory.");
    TORCH_CHECK(entry.latest.contains(wanted), "No gradient has reached call ", wanted, " of '",
                path, "'.");
    return entry.latest.at(wanted);
  }

  size_t calls(const std::string& path) const {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(path);
    return found == entries_.end() ? 0 : found->second.calls();
  }

  std::vector<std::string> paths() const {
    const std::scoped_lock lock(mutex_);
    return paths_;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
    paths_.clear();
  }

 private:
  struct Entry {
    size_t calls() const { return latest.empty() ? 0 : latest.rbegin()->first + 1; }

    Site site = Site::kOutput;
    CallNumbers numbers;
    std::map<size_t, std::vector<at::Tensor>> latest;
  };

  const size_t calls_kept_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::vector<std::string> paths_;
};

}  // namespace internal

ActivationCache::ActivationCache(size_t calls_kept)
    : state_(std::make_shared<internal::CacheState>(calls_kept)) {
  TORCH_CHECK(calls_kept > 0, "An ActivationCache must keep at least one call.");
}

at::Tensor ActivationCache::at(const std::string& path, std::optional<size_t> call) const {
  return all_at(path, call).at(0);
}

std::vector<at::Tensor> ActivationCache::all_at(const std::string& path,
                                                std::optional<size_t> call) const {
  return state_->load(path, call);
}

size_t ActivationCache::calls(const std::string& path) const { return state_->calls(path); }
std::vector<std::string> ActivationCache::paths() const { return state_->paths(); }
void ActivationCache::clear() { state_->clear(); }

struct CacheRef::Target {
  std::mutex mutex;
  std::weak_ptr<internal::CacheState> state;
};

CacheRef::CacheRef(ActivationCache& cache) : target_(std::make_shared<Target>()) {
  point_at(cache);
}

void CacheRef::point_at(ActivationCache& cache) const {
  const std::scoped_lock guard(target_->mutex);
  target_->state = cache.state_;
}

std::shared_ptr<internal::CacheState> CacheRef::lock(const std::string& path) const {
  const std::scoped_lock guard(target_->mutex);
  auto state = target_->state.lock();
  TORCH_CHECK(state, "The ActivationCache for '", path,
              "' was destroyed. Remove the hook first, or point its CacheRef at another cache.");
  return state;
}

void CacheRef::store(const std::string& path, Site site, std::vector<at::Tensor> tensors,
                     std::optional<size_t> call) const {
  lock(path)->store(path, site, std::move(tensors), call);
}

CallNumber CacheRef::number_call(const std::string& path) const {
  return lock(path)->number_call(path);
}

std::vector<at::Tensor> CacheRef::load(const std::string& path, std::optional<size_t> call) const {
  return lock(path)->load(path, call);
}

}  // namespace torchtap
