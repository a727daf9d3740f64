// What classes of module have declared about their members, as functions that add to an `Output`.

#ifndef TORCHTAP_ACCESSOR_MACHINERY_DECLARATIONS_H_
#define TORCHTAP_ACCESSOR_MACHINERY_DECLARATIONS_H_

#include <algorithm>
#include <mutex>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

template <typename Class>
Class& downcast(Module& module) {
  if constexpr (requires { static_cast<Class&>(module); }) {
    return static_cast<Class&>(module);
  } else {  // A virtual base.
    return dynamic_cast<Class&>(module);
  }
}

template <typename Output>
class Declarations {
 public:
  // Covers the classes and their subclasses. `List` is a lambda without captures, which takes a
  // module of its own type and the output. Returns true, for a static initializer.
  template <typename... Classes, typename List>
  static bool add(List /*list*/) {
    (add_erased(
         [](const Module& module) { return dynamic_cast<const Classes*>(&module) != nullptr; },
         [](Module& module, Output& out) { List()(downcast<Classes>(module), out); }),
     ...);
    return true;
  }

  static Output of(Module& module) {
    Output out;
    for (const Function list : functions_for(module)) list(module, out);
    return out;
  }

 private:
  using Covers = bool (*)(const Module&);
  using Function = void (*)(Module&, Output&);
  struct Registry {
    std::mutex mutex;
    std::vector<std::pair<Covers, Function>> classes;
  };

  static Registry& registry() {
    static absl::NoDestructor<Registry> registry;
    return *registry;
  }

  static void add_erased(Covers covers, Function list) {
    const std::scoped_lock lock(registry().mutex);
    registry().classes.emplace_back(covers, list);
  }

  static const std::vector<Function>& functions_for(const Module& module) {
    thread_local absl::flat_hash_map<const std::type_info*, std::vector<Function>> known;
    const auto [entry, is_new] = known.try_emplace(&type_of(module));
    if (is_new) {
      const std::scoped_lock lock(registry().mutex);
      for (const auto& [covers, list] : registry().classes) {
        if (covers(module)) entry->second.push_back(list);
      }
    }
    return entry->second;
  }
};

// Naming this variable registers the class before `main`.
template <typename Output, typename Class, typename List>
inline const bool kDeclared = Declarations<Output>::template add<Class>(List());

// Takes the first name off a macro's stringified arguments. Trailing underscores are dropped.
inline std::string_view take_label(std::string_view& names) {
  const size_t end = std::min(names.find(','), names.size());
  const std::string_view label = absl::StripAsciiWhitespace(names.substr(0, end));
  names.remove_prefix(std::min(end + 1, names.size()));
  return label.substr(0, label.find_last_not_of('_') + 1);
}

}  // namespace torchtap::internal

// Defines the member function `name`, which passes the spelling of some members, and the members,
// to `add_members(Output&, ...)`.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.
#define TORCHTAP_DECLARE(Output, name, ...)                                            \
  [[gnu::used]] void name(Output& torchtap_out) {                                      \
    const auto torchtap_list = [](auto& self, auto& out) { self.name(out); };          \
    static_cast<void>(                                                                 \
        ::torchtap::internal::kDeclared<Output, std::remove_pointer_t<decltype(this)>, \
                                        decltype(torchtap_list)>);                     \
    ::torchtap::internal::add_members(torchtap_out, #__VA_ARGS__, __VA_ARGS__);        \
  }                                                                                    \
  static_assert(true)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // TORCHTAP_ACCESSOR_MACHINERY_DECLARATIONS_H_
