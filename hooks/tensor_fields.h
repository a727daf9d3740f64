// How hooks find the tensors inside arguments and results.
//
// Tensors are flattened in order through tuples, pairs, arrays, vectors, optionals, string-keyed
// maps (by sorted key; torch::OrderedDict in its own order) and plain aggregates of up to 12
// fields. An undefined tensor keeps its position, and an empty optional takes none. For any other
// class:
//
//   template <>
//   struct torchtap::TensorFields<Batch> {
//     static auto tie(Batch& batch) { return std::tie(batch.tokens, batch.mask); }
//   };

#ifndef TORCHTAP_HOOKS_TENSOR_FIELDS_H_
#define TORCHTAP_HOOKS_TENSOR_FIELDS_H_

#include <algorithm>
#include <concepts>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include "torchtap/hooks/aggregates.h"

namespace torchtap {

// Specialize with `static auto tie(T&)`, which returns a tuple of references to the fields that
// hold tensors. The specialization must come before the first `forward` that uses T.
template <typename T>
struct TensorFields {};

namespace internal {

using TensorRefs = c10::SmallVector<at::Tensor*, 8>;

template <typename T, template <typename...> typename Template>
inline constexpr bool kIsInstanceOf = false;
template <template <typename...> typename Template, typename... Args>
inline constexpr bool kIsInstanceOf<Template<Args...>, Template> = true;

template <typename T>
concept StringMap =
    std::same_as<typename T::key_type, std::string> && requires { typename T::mapped_type; };

template <typename T>
void collect_tensors(T& value, TensorRefs& out) {
  const auto each = [&out](auto&... fields) { (collect_tensors(fields, out), ...); };
  if constexpr (std::is_same_v<T, at::Tensor>) {
    out.push_back(&value);
  } else if constexpr (requires { TensorFields<T>::tie(value); }) {
    auto fields = TensorFields<T>::tie(value);
    std::apply(each, fields);
  } else if constexpr (kIsInstanceOf<T, std::optional>) {
    if (value.has_value()) each(*value);
  } else if constexpr (kIsInstanceOf<T, std::vector>) {
    if constexpr (std::is_class_v<typename T::value_type>) {
      for (auto& element : value) each(element);
    }
  } else if constexpr (StringMap<T>) {
    c10::SmallVector<typename T::value_type*, 8> items;
    for (auto& item : value) items.push_back(&item);
    std::sort(items.begin(), items.end(), [](auto* a, auto* b) { return a->first < b->first; });
    for (auto* item : items) each(item->second);
  } else if constexpr (requires { value.key_description(); }) {  // torch::OrderedDict
    for (auto& item : value) each(item.value());
  } else if constexpr (requires {
                         std::tuple_size<T>::value;
                         std::get<0>(value);
                       }) {
    std::apply(each, value);
  } else if constexpr (count_fields<T>() > 0) {
    for_each_field(value, [&out](auto& field) { collect_tensors(field, out); });
  }
}

// What the type-erased dispatcher knows about the type of an argument or a result.
struct ValueType {
  const std::type_info* info;
  void (*collect)(void* object, TensorRefs& out);
};

template <typename T>
inline constexpr ValueType kValueType = {&typeid(T), [](void* object, TensorRefs& out) {
                                           collect_tensors(*static_cast<T*>(object), out);
                                         }};

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_HOOKS_TENSOR_FIELDS_H_
