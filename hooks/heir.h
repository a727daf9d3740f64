// What the instrumenting tool puts in a class that has a base, but no `forward` of its own. If the
// class is a module, it can then be hooked as its base can. Most are not, so this header is light.

#ifndef TORCHTAP_HOOKS_HEIR_H_
#define TORCHTAP_HOOKS_HEIR_H_

#include <type_traits>
#include <typeinfo>

// The assertion has a class template instantiate the function.
#define TORCHTAP_HEIR(Class)                                                    \
  static void torchtap_enlist() { ::torchtap::internal::enlist_heir<Class>(); } \
  static_assert((static_cast<void>(&torchtap_enlist), true));

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace torchtap::internal {

// As in "torchtap/tree/hookable.h", which is heavy.
bool register_heir(const std::type_info& type);  // NOLINT(readability-redundant-declaration)

template <typename Class>
inline const bool kIsHeir = register_heir(typeid(Class));

template <typename Class, typename Member>
Class* owner_of_member(Member Class::*);

// The tool does not see a `forward` that a macro declares.
template <typename Class>
void enlist_heir() {
  if constexpr (std::is_convertible_v<Class*, torch::nn::Module*>) {
    if constexpr (!requires {
                    requires std::is_same_v<decltype(owner_of_member(&Class::forward)), Class*>;
                  })
      static_cast<void>(kIsHeir<Class>);
  }
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_HEIR_H_
