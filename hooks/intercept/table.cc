// Note [The table of hooks]
// Every call of every module asks this table, so readers take no lock. These hold:
//
// 1. A bucket and a list of hooks never change once they are published. A writer, under the one
//    lock, publishes a changed copy and retires the old one.
// 2. What is retired is freed only when no ReadScope from before is left (base/reclaim.h). So a
//    call runs the hooks that its module had when it began, and a hook may remove itself.
// 3. An empty bucket is null, which is all that a module without hooks reads.
// 4. An entry belongs to an address and a mark. A new module at a dead one's address has another
//    mark, and so inherits nothing.
// 5. Freeing a hook runs a user's destructor, which may use the table. So it happens outside
//    the lock.

#include "torchtap/hooks/intercept/table.h"

#include <algorithm>
#include <mutex>
#include <typeindex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/base/libtorch/reliance.h"
#include "torchtap/base/reclaim.h"

namespace torchtap::internal {

constinit std::array<std::atomic<const Bucket*>, size_t{1} << kBucketBits> buckets = {};
constinit std::atomic<const HookList*> global_hooks = nullptr;

namespace {

// What writers keep for one module. Global hooks are kept under the null module.
struct Resident {
  const void* mark = nullptr;
  std::weak_ptr<Module> owner;
  bool owned = false;
  std::shared_ptr<const HookList> hooks;
  std::vector<std::pair<std::type_index, std::shared_ptr<void>>> companions;
};

void publish(const Module* module, Resident& resident, HookList list) {
  list.kinds = 0;
  for (size_t kind = 0; kind < kNumHookKinds; ++kind) {
    if (!list.by_kind[kind].empty()) list.kinds |= 1U << kind;
  }
  auto old_hooks = std::exchange(
      resident.hooks, list.kinds == 0 ? nullptr : std::make_shared<HookList>(std::move(list)));
  if (module == nullptr) {
    global_hooks.store(resident.hooks.get());
    retire(std::move(old_hooks));
    return;
  }
  const Bucket* old = bucket_of(module).load();
  auto bucket = old == nullptr ? std::make_unique<Bucket>() : std::make_unique<Bucket>(*old);
  if (auto* own = std::ranges::find(bucket->entries, module, &Bucket::Entry::module);
      own != bucket->entries.end())
    bucket->entries.erase(own);
  if (resident.hooks)
    bucket->entries.push_back({module, &marked_text(*module), resident.mark, resident.hooks});
  bucket_of(module).store(bucket->entries.empty() ? nullptr : bucket.release());
  old_hooks.reset();  // Now the old bucket alone holds them.
  retire(std::shared_ptr<const Bucket>(old));
}

void insert_in_order(Hooks& hooks, const std::shared_ptr<Hook>& hook) {
  const auto follows = [&](const auto& other) {
    return hook->prepend || (!hook->name.empty() && other->name > hook->name);
  };
  hooks.insert(std::ranges::find_if(hooks, follows), hook);
}

class Residents {
 public:
  void insert(const std::shared_ptr<Hook>& hook) {
    Resident& resident = admit(hook->module);
    HookList list = resident.hooks ? *resident.hooks : HookList();
    insert_in_order(list[hook->place()], hook);
    publish(hook->module, resident, std::move(list));
  }

  void erase(const std::shared_ptr<Hook>& hook) {
    hook->blocked.fetch_or(Hook::kRemoved);
    const auto found = map_.find(hook->module);
    if (found == map_.end() || !found->second.hooks) return;
    Resident& resident = found->second;
    HookList list = *resident.hooks;
    std::erase(list[hook->place()], hook);
    publish(hook->module, resident, std::move(list));
    if (!resident.hooks && resident.companions.empty()) map_.erase(found);
  }

  // The resident for a live module, or null if it has none.
  Resident* find(const Module& module) {
    const auto found = map_.find(&module);
    return found != map_.end() && found->second.mark == mark_of(module) ? &found->second : nullptr;
  }

  Resident& admit(Module* module) {
    if (module == nullptr) return map_[nullptr];
    if (Resident* resident = find(*module)) return *resident;
    if (map_.size() >= next_sweep_) sweep();
    Resident& resident = map_[module];
    evict(module, resident);  // Whatever is here belonged to a module that died.
    resident.mark = mark(*module);
    resident.owner = owner_of(*module);
    resident.owned = !resident.owner.expired();
    return resident;
  }

 private:
  static void evict(const Module* module, Resident& resident) {
    if (resident.hooks) publish(module, resident, {});
    for (auto& [type, object] : resident.companions) retire(std::move(object));
    resident.companions.clear();
  }

  // Nothing tells us when a module dies, so look for the dead each time the table has doubled.
  void sweep() {
    for (auto it = map_.begin(); it != map_.end();) {
      const bool dead = it->second.owned && it->second.owner.expired();
      if (dead) evict(it->first, it->second);
      it = dead ? map_.erase(it) : std::next(it);
    }
    next_sweep_ = (2 * map_.size()) + 16;
  }

  std::unordered_map<const Module*, Resident> map_;
  size_t next_sweep_ = 0;
};

void with_residents(absl::FunctionRef<void(Residents&)> action) {
  static absl::NoDestructor<Residents> residents;
  static std::mutex mutex;
  const absl::Cleanup after_unlock = reclaim;
  const std::scoped_lock lock(mutex);
  action(*residents);
}

}  // namespace

bool has_hooks(const Module* module, unsigned kinds) {
  if (!maybe_hooked(module)) return false;
  const ReadScope scope;
  const HookList* hooks = find_hooks(module);
  return hooks != nullptr && (hooks->kinds & kinds) != 0;
}

bool has_hooks_by_mark(const Module* address, const void* mark) {
  const ReadScope scope;
  const Bucket* bucket = bucket_of(address).load();
  return bucket != nullptr && std::ranges::any_of(bucket->entries, [&](const Bucket::Entry& entry) {
           return entry.module == address && entry.mark == mark;
         });
}

void insert_hooks(const Hooks& hooks) {
  require(Reliance::kModuleMark);
  with_residents([&](Residents& residents) {
    for (const auto& hook : hooks) residents.insert(hook);
  });
}

void erase_hooks(const Hooks& hooks) {
  with_residents([&](Residents& residents) {
    for (const auto& hook : hooks) residents.erase(hook);
  });
}

std::shared_ptr<void> find_companion(Module& module, const std::type_info& type,
                                     absl::FunctionRef<std::shared_ptr<void>()> make) {
  std::shared_ptr<void> object;
  with_residents([&](Residents& residents) {
    if (const Resident* resident = residents.find(module)) {
      for (const auto& [its_type, companion] : resident->companions) {
        if (its_type == type) object = companion;
      }
    }
    if (object) return;
    object = make();
    if (object) residents.admit(&module).companions.emplace_back(type, object);
  });
  return object;
}

}  // namespace torchtap::internal
