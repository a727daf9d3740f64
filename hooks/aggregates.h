// Visits the fields of a plain struct that has declared nothing about them.

#ifndef TORCHTAP_HOOKS_AGGREGATES_H_
#define TORCHTAP_HOOKS_AGGREGATES_H_

#include <cstddef>
#include <cstdlib>
#include <type_traits>
#include <utility>

namespace torchtap::internal {

// Stands for a field of T. A structured binding of a struct with a base class or a union does not
// compile, so it stands for neither. Nor can it stand for a built-in array, between parentheses.
template <typename T, size_t>
struct AnyField {
  template <typename Field>
    requires(!std::is_base_of_v<Field, T> && !std::is_union_v<Field>)
  operator Field() const {  // NOLINT(google-explicit-constructor)
    std::abort();           // Never called, but clang warns if a local T's has no body.
  }
};

struct Anything {
  template <typename Field>
  operator Field() const;  // NOLINT(google-explicit-constructor)
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wconversion"
template <typename T, size_t... kIndex>
constexpr bool has_exactly(std::index_sequence<kIndex...> /*fields*/) {
  if constexpr (std::is_constructible_v<T, AnyField<T, kIndex>...>) {
    return requires { T{AnyField<T, kIndex>()...}; } && !requires {
      T{AnyField<T, kIndex>()..., {}};
    } && !requires { T{AnyField<T, kIndex>()..., Anything()}; };
  }
  return false;
}
#pragma GCC diagnostic pop

// One that holds a tensor has a destructor, and one that can be assigned has no const field and no
// reference.
template <typename T>
concept PlainAggregate = std::is_class_v<T> && !std::is_const_v<T> && std::is_aggregate_v<T> &&
                         !std::is_trivially_destructible_v<T> && std::is_move_assignable_v<T>;

// 0 unless T is a plain aggregate of up to 12 fields.
template <typename T, size_t kCount = 12>
constexpr size_t count_fields() {
  if constexpr (kCount == 0 || !PlainAggregate<T>) {
    return 0;
  } else if constexpr (has_exactly<T>(std::make_index_sequence<kCount>())) {
    return kCount;
  } else {
    return count_fields<T, kCount - 1>();
  }
}

// Visits, in order, the fields that are objects of a class. They are bound as const, for the sake
// of bit-fields.
template <typename T>
void for_each_field(T& value, const auto& visit) {
  const auto each = [&]<typename... Fields>(const Fields&... fields) {
    const auto one = [&]<typename Field>(const Field& field) {
      if constexpr (std::is_class_v<Field>) visit(const_cast<Field&>(field));
    };
    (one(fields), ...);
  };
#define TORCHTAP_CASE(count, ...)               \
  if constexpr (count_fields<T>() == (count)) { \
    const auto& [__VA_ARGS__] = value;          \
    each(__VA_ARGS__);                          \
  }                                             \
  static_assert(true)
  TORCHTAP_CASE(1, a);
  TORCHTAP_CASE(2, a, b);
  TORCHTAP_CASE(3, a, b, c);
  TORCHTAP_CASE(4, a, b, c, d);
  TORCHTAP_CASE(5, a, b, c, d, e);
  TORCHTAP_CASE(6, a, b, c, d, e, f);
  TORCHTAP_CASE(7, a, b, c, d, e, f, g);
  TORCHTAP_CASE(8, a, b, c, d, e, f, g, h);
  TORCHTAP_CASE(9, a, b, c, d, e, f, g, h, i);
  TORCHTAP_CASE(10, a, b, c, d, e, f, g, h, i, j);
  TORCHTAP_CASE(11, a, b, c, d, e, f, g, h, i, j, k);
  TORCHTAP_CASE(12, a, b, c, d, e, f, g, h, i, j, k, l);
#undef TORCHTAP_CASE
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_AGGREGATES_H_
