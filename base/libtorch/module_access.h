// Reaches inside torch::nn::Module. The private members are opened here and nowhere else, and
// callers are spared LibTorch's heavy module header.

#ifndef TORCHTAP_BASE_LIBTORCH_MODULE_ACCESS_H_
#define TORCHTAP_BASE_LIBTORCH_MODULE_ACCESS_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/ordered_dict.h>

#include "absl/functional/function_ref.h"
#include "torchtap/base/class_name.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace torchtap::internal {

using Module = torch::nn::Module;
using TensorDict = torch::OrderedDict<std::string, at::Tensor>;
using ChildDict = torch::OrderedDict<std::string, std::shared_ptr<Module>>;

// The module's own registries. A const module gives mutable ones, as a const tensor does data.
TensorDict& parameters_of(const Module& module);
TensorDict& buffers_of(const Module& module);
ChildDict& children_of(const Module& module);

// Null for a tensor that has none, such as a sparse or an undefined one.
inline const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

// The position of the item that `value` lies in, without a search. See Reliance::kDictionaryLayout.
template <typename Value>
size_t index_of(const torch::OrderedDict<std::string, Value>& dict, const Value& value) {
  const auto* first = reinterpret_cast<const char*>(&dict.items()[0].value());
  return (reinterpret_cast<const char*>(&value) - first) / sizeof(dict.items()[0]);
}

// Empty for a module that no shared_ptr owns, such as one on the stack.
std::weak_ptr<Module> owner_of(const Module& module);
// From now on, and while `owner` lives, `owner_of` gives that for its module. So whoever holds the
// module's real owner can tell from its count whether the program still does.
void lend(const std::shared_ptr<Module>& owner);

const std::type_info& type_of(const Module& module);
// Modules of the class `real` stand for modules of other classes, and `type_of` gives those. One
// class can do so, and must say it before it has a module.
void let_stand_in(const std::type_info& real, const std::type_info& (*stands_for)(const Module&));
bool is_training(const Module& module);
// Of the whole object, which the Module is a part of.
void* start_of(Module& module);

// An address does not identify a module, since a new one may be built where a dead one was. So a
// module is marked: a short string inside it is moved to the heap, where its text is unchanged.
// Every constructor, the copy constructor too, starts with the string in place, so only the marked
// object has that address as its mark. Unlike a weak_ptr this holds on the stack and inside a
// constructor. Marking twice changes nothing.
const void* mark(Module& module);
const std::string& marked_text(const Module& module);
inline const void* mark_of(const Module& module) { return marked_text(module).data(); }

// Lives until a module that no shared_ptr owns is destroyed, or gets an owner.
struct Life {
  std::shared_ptr<std::atomic<bool>> has_got_owner = std::make_shared<std::atomic<bool>>();
};
std::weak_ptr<Life> life_of_unowned(Module& module);

// Tells whether a module is still where it was marked, also if it has since been moved from or
// died.
class Whereabouts {
 public:
  explicit Whereabouts(Module& module);
  bool is_still_there() const;
  const void* mark() const { return mark_; }

 private:
  const Module* module_;
  const void* mark_;
  std::weak_ptr<void> life_;
  std::shared_ptr<std::atomic<bool>> has_got_owner_;  // Null if it had one from the start.
};

// A note on the module's parameters, which a copy of the module carries too.
void set_parameter_note(Module& module, bool noted);
bool has_parameter_note(const Module& module);

// Visits each module once, parents first, without the cost of naming them.
void for_each_module(Module& root, absl::FunctionRef<void(Module&)> visit);
// The defined parameters of those modules, in that order. A tied one comes once.
std::vector<at::Tensor> all_parameters(Module& root);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_LIBTORCH_MODULE_ACCESS_H_
