#include "torchtap/base/libtorch/module_access.h"

#include <atomic>
#include <mutex>
#include <string_view>
#include <vector>

#include <torch/nn/module.h>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "torchtap/base/libtorch/private_member.h"

namespace torchtap::internal {

TORCHTAP_OPEN_MEMBER(Parameters, Module, TensorDict, parameters_);
TORCHTAP_OPEN_MEMBER(Buffers, Module, TensorDict, buffers_);
TORCHTAP_OPEN_MEMBER(Children, Module, ChildDict, children_);

TensorDict& parameters_of(const Module& module) { return open<Parameters>(module); }
TensorDict& buffers_of(const Module& module) { return open<Buffers>(module); }
ChildDict& children_of(const Module& module) { return open<Children>(module); }

namespace {

constinit std::mutex lent_mutex;
constinit std::atomic<std::vector<std::weak_ptr<Module>>*> lent = nullptr;

constinit std::atomic<const std::type_info*> stand_in = nullptr;
using TypeOf = const std::type_info&(const Module&);
constinit TypeOf* type_of_stand_in = nullptr;

}  // namespace

std::weak_ptr<Module> owner_of(const Module& module) {
  if (lent.load(std::memory_order_relaxed) != nullptr) [[unlikely]] {
    const std::scoped_lock lock(lent_mutex);
    for (const std::weak_ptr<Module>& owner : *lent) {
      if (owner.lock().get() == &module) return owner;
    }
  }
  // A copy of an expired one would keep a Life beyond its module.
  std::weak_ptr<Module> owner = const_cast<Module&>(module).weak_from_this();
  if (owner.expired()) owner.reset();
  return owner;
}

void lend(const std::shared_ptr<Module>& owner) {
  const std::scoped_lock lock(lent_mutex);
  if (lent == nullptr) lent = new std::vector<std::weak_ptr<Module>>;
  std::erase_if(*lent, [](const auto& each) { return each.expired(); });
  lent.load()->push_back(owner);
}

void let_stand_in(const std::type_info& real, const std::type_info& (*stands_for)(const Module&)) {
  type_of_stand_in = stands_for;
  stand_in = &real;
}

const std::type_info& type_of(const Module& module) {
  const std::type_info& type = typeid(module);
  return &type == stand_in.load(std::memory_order_acquire) ? type_of_stand_in(module) : type;
}

bool is_training(const Module& module) { return module.is_training(); }

void* start_of(Module& module) { return dynamic_cast<void*>(&module); }

const void* mark(Module& module) {
  auto& text = const_cast<std::string&>(children_of(module).key_description());
  text.reserve(sizeof(std::string));
  return text.data();
}

// The module is given an owner that is gone at once, so its `weak_from_this` stays expired. But
// that keeps the owner's deleter until it is destroyed with the module, or a real owner takes its
// place.
std::weak_ptr<Life> life_of_unowned(Module& module) {
  static std::mutex mutex;
  static absl::NoDestructor<absl::flat_hash_map<const Module*, std::weak_ptr<Life>>> lives;
  const std::scoped_lock lock(mutex);
  if (const auto found = lives->find(&module); found != lives->end()) return found->second;
  const std::shared_ptr<Life> life(new Life, [&module](Life* ending) {
    *ending->has_got_owner = typeid(module) != typeid(Module);  // A dying one is only a Module.
    delete ending;
    const std::scoped_lock lock(mutex);
    lives->erase(&module);
  });
  const std::shared_ptr<Module> passing_owner(&module, [life](Module* /*module*/) {});
  return (*lives)[&module] = life;
}

Whereabouts::Whereabouts(Module& module)
    : module_(&module), mark_(internal::mark(module)), life_(owner_of(module)) {
  if (!life_.expired()) return;
  const std::shared_ptr<Life> life = life_of_unowned(module).lock();
  life_ = life;
  has_got_owner_ = life->has_got_owner;
}

bool Whereabouts::is_still_there() const {
  return (!life_.expired() || (has_got_owner_ && *has_got_owner_)) && mark_of(*module_) == mark_;
}

// The description only words the dictionary's errors.
constexpr std::string_view kNotedParameter = "Parameter (of a normalized module)";

void set_parameter_note(Module& module, bool noted) {
  const_cast<std::string&>(parameters_of(module).key_description()) =
      noted ? kNotedParameter : "Key";
}

bool has_parameter_note(const Module& module) {
  return parameters_of(module).key_description() == kNotedParameter;
}

const std::string& marked_text(const Module& module) {
  return children_of(module).key_description();
}

void for_each_module(Module& root, absl::FunctionRef<void(Module&)> visit) {
  absl::flat_hash_set<const Module*> seen = {&root};
  std::vector<Module*> queue = {&root};
  for (size_t next = 0; next < queue.size(); ++next) {
    visit(*queue[next]);
    for (const auto& child : children_of(*queue[next])) {
      if (child.value() && seen.insert(child->get()).second) queue.push_back(child->get());
    }
  }
}

std::vector<at::Tensor> all_parameters(Module& root) {
  std::vector<at::Tensor> parameters;
  absl::flat_hash_set<const c10::TensorImpl*> seen;
  for_each_module(root, [&](const Module& module) {
    for (const auto& item : parameters_of(module)) {
      if (item->defined() && seen.insert(item->unsafeGetTensorImpl()).second)
        parameters.push_back(*item);
    }
  });
  return parameters;
}

}  // namespace torchtap::internal
