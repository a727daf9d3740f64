// How one module's result becomes the next module's arguments, decided at compile time.

#ifndef TORCHTAP_MODULES_INTERNAL_FEED_H_
#define TORCHTAP_MODULES_INTERNAL_FEED_H_

#include <array>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include <torch/nn/modules/container/any.h>

#include "torchtap/modules/emodule.h"

namespace torchtap::internal {

using torch::nn::AnyModule;
using torch::nn::AnyValue;

template <typename M, typename... Types>
concept Takes = requires(M& module) { module.forward(std::declval<Types>()...); };

template <typename M, typename Value>
inline constexpr bool kTakesUnpacked = false;
template <typename M, typename... Types>
inline constexpr bool kTakesUnpacked<M, std::tuple<Types...>> = Takes<M, Types...>;
template <typename M, typename A, typename B>
inline constexpr bool kTakesUnpacked<M, std::pair<A, B>> = Takes<M, A, B>;

template <typename M, typename Value, size_t... kIndex>
constexpr bool takes_copies(std::index_sequence<kIndex...> /*indices*/) {
  return Takes<M, std::conditional_t<true, Value, decltype(kIndex)>...>;
}

template <typename M, typename Map>
concept TakesByName =
    StringMap<Map> && takes_copies<M, typename Map::mapped_type>(
                          std::make_index_sequence<std::size(M::kArgumentNames)>());

template <typename M, typename Value>
concept CanFollow = Takes<M, Value> || kTakesUnpacked<M, Value> || TakesByName<M, Value>;

template <typename M, typename... Types>
AnyValue call_slot(AnyModule& slot, Types&&... arguments) {
  // After swap_submodule the slot may hold another type.
  if (slot.type_info() != typeid(M)) return slot.any_forward(std::forward<Types>(arguments)...);
  return AnyValue(downcast<M>(*slot.ptr()).forward(std::forward<Types>(arguments)...));
}

template <typename M, typename Map, size_t... kIndex>
AnyValue call_by_name(AnyModule& slot, Map map, std::index_sequence<kIndex...> /*indices*/) {
  const std::array<std::string, sizeof...(kIndex)> names = {
      std::string(M::kArgumentNames[kIndex])...};
  if (map.size() != names.size() || !(map.contains(names[kIndex]) && ...)) {
    std::vector<std::string> keys;
    keys.reserve(map.size());
    for (const auto& item : map) keys.push_back(item.first);
    TORCH_CHECK(false, class_name(typeid(M)), " takes the arguments (", c10::Join(", ", names),
                "), but the module before it gives a map with the keys (", c10::Join(", ", keys),
                ").");
  }
  return call_slot<M>(slot, std::move(map.at(names[kIndex]))...);
}

template <typename M, typename Value>
AnyValue feed(AnyModule& slot, AnyValue boxed) {
  auto value = boxed.get<Value>();
  if constexpr (Takes<M, Value>) {
    return call_slot<M>(slot, std::move(value));
  } else if constexpr (kTakesUnpacked<M, Value>) {
    return std::apply([&](auto&... each) { return call_slot<M>(slot, std::move(each)...); }, value);
  } else {
    return call_by_name<M>(slot, std::move(value),
                           std::make_index_sequence<std::size(M::kArgumentNames)>());
  }
}

// What travels for the input `In`: several arguments go as a tuple.
template <typename In>
struct Packed : std::type_identity<In> {};
template <typename... Types>
struct Packed<Args<Types...>> : std::type_identity<std::tuple<Types...>> {};

template <typename M>
using OutputOf = std::remove_cvref_t<typename ForwardOf<M>::Result>;

// The `In` that stands for those parameters of M's `forward` that have no default.
template <typename M, typename... Taken>
auto input_of() {
  using Parameters = typename ForwardOf<M>::Parameters;
  if constexpr (sizeof...(Taken) < ForwardOf<M>::kArity &&
                (sizeof...(Taken) == 0 || !Takes<M, Taken...>)) {
    return input_of<M, Taken...,
                    std::remove_cvref_t<std::tuple_element_t<sizeof...(Taken), Parameters>>>();
  } else if constexpr (sizeof...(Taken) == 1) {
    return std::tuple_element<0, std::tuple<Taken...>>();
  } else {
    return std::type_identity<Args<Taken...>>();
  }
}

template <typename M>
using InputOf = typename decltype(input_of<M>())::type;

}  // namespace torchtap::internal

#endif  // TORCHTAP_MODULES_INTERNAL_FEED_H_
