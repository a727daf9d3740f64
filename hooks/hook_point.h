// Makes a module of your own hookable by hand. `hookable_cc_library` does it with no edit.
//
//   struct BlockImpl : torch::nn::Module {
//     torch::Tensor forward(torch::Tensor x, torch::Tensor mask) {
//       TORCHTAP_HOOK_POINT(x, mask);
//       ...
//     }
//   };
//
// It must come first in `forward` and list every parameter in order, because when hooks are
// attached it calls `forward` again with them. It covers exactly this class: a subclass needs a
// `forward` with a hook point of its own, or tt::Hooked.

#ifndef TORCHTAP_HOOKS_HOOK_POINT_H_
#define TORCHTAP_HOOKS_HOOK_POINT_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include <torch/nn/module.h>

#include "torchtap/hooks/intercept/boxed_types.h"
#include "torchtap/hooks/intercept/dispatch.h"
#include "torchtap/hooks/intercept/table.h"
#include "torchtap/hooks/stock_fields.h"
#include "torchtap/tree/hookable.h"

#define TORCHTAP_HOOK_POINT(...)                                                                   \
  do {                                                                                             \
    static_assert(std::string_view(__func__) == "forward",                                         \
                  "TORCHTAP_HOOK_POINT belongs in the member function named forward");             \
    static_assert(::torchtap::internal::lists_each_once(#__VA_ARGS__),                             \
                  "TORCHTAP_HOOK_POINT must list every parameter of forward once, in order");      \
    if (::torchtap::internal::should_dispatch(this __VA_OPT__(, ) __VA_ARGS__)) [[unlikely]] {     \
      return ::torchtap::internal::dispatch_hook_point(                                            \
          this,                                                                                    \
          [](auto* torchtap_self, auto&&... torchtap_args)                                         \
              -> decltype(torchtap_self->forward(                                                  \
                  static_cast<decltype(torchtap_args)>(torchtap_args)...)) {                       \
            return torchtap_self->forward(static_cast<decltype(torchtap_args)>(torchtap_args)...); \
          } __VA_OPT__(, ) __VA_ARGS__);                                                           \
    }                                                                                              \
  } while (false)

namespace torchtap::internal {

// The parameters of a member function, as `Apply<Template>` = `Template<Result, Params...>`.
template <typename Member>
struct MemberFunction;
template <typename Class, typename R, typename... Params, bool kNoexcept>
struct MemberFunction<R (Class::*)(Params...) noexcept(kNoexcept)> {
  static constexpr size_t kArity = sizeof...(Params);
  using Result = R;
  using Parameters = std::tuple<Params...>;
};
template <typename Class, typename R, typename... Params, bool kNoexcept>
struct MemberFunction<R (Class::*)(Params...) const noexcept(kNoexcept)>
    : MemberFunction<R (Class::*)(Params...)> {};

// True unless `forward` is overloaded or a template.
template <typename T>
concept HasPlainForward = requires { MemberFunction<decltype(&T::forward)>::kArity; };

template <typename T>
using ForwardOf = MemberFunction<decltype(&T::forward)>;

// Naming this variable registers the class before `main`.
template <typename Self, typename Result, typename... Args>
inline const bool kHookable = [] {
  register_boxed<Result>();
  (register_boxed<Args>(), ...);
  return register_interception(typeid(Self), {.signature = signature<Result, Args...>()});
}();

constexpr bool lists_each_once(std::string_view names) {
  const auto take = [](std::string_view& rest) {
    const std::string_view name = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    return name.substr(std::min(name.find_first_not_of(' '), name.size()));
  };
  while (!names.empty()) {
    const std::string_view name = take(names);
    for (std::string_view rest = names; !rest.empty();) {
      if (take(rest) == name) return false;
    }
  }
  return true;
}

// Differs for the same arguments in another order, as far as tensors, numbers and strings tell.
template <typename... Args>
uint64_t fingerprint([[maybe_unused]] const Args&... args) {
  uint64_t sum = 0;
  if constexpr (sizeof...(Args) > 1) {
    const auto mix = [&sum](uint64_t value) {
      sum = ((sum ^ (sum >> 29)) * 0x9e3779b97f4a7c15) + value;
    };
    const auto add = [&]<typename T>(const T& value) {
      mix(1);
      if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
        mix(std::bit_cast<uint64_t>(static_cast<double>(value)));
      } else if constexpr (std::is_same_v<T, std::string>) {
        mix(std::hash<std::string>()(value));
      } else if constexpr (std::is_class_v<T>) {
        TensorRefs tensors;
        collect_tensors(const_cast<T&>(value), tensors);
        for (const at::Tensor* tensor : tensors)
          mix(reinterpret_cast<uintptr_t>(tensor->unsafeGetTensorImpl()));
      }
    };
    (add(args), ...);
  }
  return sum;
}

// A base class's `forward`, called by a subclass's own, is not the module's entry.
template <typename Self, typename... Args>
[[gnu::always_inline]] inline bool should_dispatch(Self* self, const Args&... args) {
  if (!maybe_hooked(self)) return false;
  if (!Reentry::claim(*self)) return runs_forward_of(*self, typeid(Self));
  Reentry::check_arguments(*self, fingerprint(args...));
  return false;
}

template <typename T>
decltype(auto) move_if_unique(T& value) {
  if constexpr (std::is_copy_constructible_v<T>) {
    return (value);
  } else {
    return std::move(value);
  }
}

// Calls `forward` so that the arguments survive it, as far as its parameters allow.
template <typename Forward, typename Self, typename... Args>
decltype(auto) call_keeping_arguments(Forward& forward, Self* self, Args&... args) {
  if constexpr (std::is_invocable_v<Forward&, Self*, Args&...>) {
    return forward(self, args...);
  } else if constexpr (std::is_invocable_v<Forward&, Self*, decltype(move_if_unique(args))...>) {
    return forward(self, move_if_unique(args)...);
  } else {
    return forward(self, std::move(args)...);
  }
}

template <typename Self, typename Forward, typename... Args>
auto dispatch_hook_point(Self* self, Forward forward, Args&... args) {
  using Class = std::remove_const_t<Self>;
  if constexpr (HasPlainForward<Class>) {
    static_assert(ForwardOf<Class>::kArity == sizeof...(Args),
                  "TORCHTAP_HOOK_POINT must list every parameter of forward, in order");
  }
  using Result = decltype(call_keeping_arguments(forward, self, args...));
  static_assert(!std::is_reference_v<Result>, "a hookable forward must return by value");
  static_cast<void>(kHookable<Class, Result, std::remove_const_t<Args>...>);
  return dispatch_typed<Result>(
      const_cast<Class&>(*self),
      [&](Args&... current) {
        const Reentry reentry(*self, fingerprint(current...));
        return call_keeping_arguments(forward, self, current...);
      },
      args...);
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_HOOK_POINT_H_
