// A model's hyperparameters.
//
//   struct MlpImpl : torch::nn::Module {
//     int64_t width = 64;
//     std::vector<double> dropouts = {0.1, 0.2};
//     TORCHTAP_CONFIG(width, dropouts);
//     ...
//   };
//   tt::config(*mlp).at("fc.in_features").as<int64_t>();
//
// TORCHTAP_CONFIG lists data members, which may be private. Each key is a member's name without
// trailing underscores. Stock layers need no declaration: their options are their config.

#ifndef TORCHTAP_MODULES_CONFIG_H_
#define TORCHTAP_MODULES_CONFIG_H_

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <torch/nn/module.h>

#include "torchtap/accessor/machinery/declarations.h"
#include "torchtap/hooks/tensor_fields.h"

#define TORCHTAP_CONFIG(...) TORCHTAP_DECLARE(::torchtap::Config, torchtap_list_config, __VA_ARGS__)

namespace torchtap {

class ConfigValue;
using Config = std::map<std::string, ConfigValue>;

// Null, a bool, an integer, a float, a string, or a list or string-keyed map of these.
class ConfigValue {
 public:
  using List = std::vector<ConfigValue>;
  using Variant = std::variant<std::nullptr_t, bool, int64_t, double, std::string, List, Config>;

  ConfigValue() = default;

  // An empty optional becomes null, and an enumerator its number.
  template <typename T>
  ConfigValue(const T& value) {  // NOLINT(google-explicit-constructor): converting is its purpose.
    if constexpr (std::same_as<T, bool> || std::is_null_pointer_v<T>) {
      value_ = value;
    } else if constexpr (std::integral<T> || std::is_enum_v<T>) {
      value_ = static_cast<int64_t>(value);
    } else if constexpr (std::floating_point<T>) {
      value_ = static_cast<double>(value);
    } else if constexpr (std::convertible_to<const T&, std::string_view>) {
      value_.emplace<std::string>(value);
    } else if constexpr (internal::kIsInstanceOf<T, std::optional>) {
      if (value) *this = ConfigValue(*value);
    } else if constexpr (internal::StringMap<T>) {
      value_.emplace<Config>(value.begin(), value.end());
    } else if constexpr (std::ranges::range<T>) {
      List& list = value_.emplace<List>();
      for (const auto& element : value) list.emplace_back(element);
    } else {
      static_assert(sizeof(T) == 0,
                    "a config value is null, a bool, an integer, a float, a "
                    "string, or an optional, a list or a string-keyed map of these");
    }
  }

  const Variant& variant() const { return value_; }

  // T is one of the variant's types. Throws if the value is of another.
  template <typename T>
  const T& as() const {
    TORCH_CHECK(std::holds_alternative<T>(value_), "The config value ", str(), " is not of type ",
                c10::demangle_type<T>(), ".");
    return std::get<T>(value_);
  }

  // As in JSON, with every digit that a float needs.
  std::string str() const;

  // Values are equal if they are spelled alike: NaN equals itself, and 1 differs from 1.0.
  bool operator==(const ConfigValue& other) const { return str() == other.str(); }

 private:
  Variant value_;
};

std::ostream& operator<<(std::ostream& stream, const ConfigValue& value);

// The module's own values, and with `recurse` its descendants' under dotted keys. It is read from
// the model as it is now.
Config config(const torch::nn::Module& module, bool recurse = true);

// "depth=2, width=64".
std::string to_string(const Config& config);

namespace internal {

template <typename... Members>
void add_members(Config& config, std::string_view names, const Members&... members) {
  (config.insert_or_assign(std::string(take_label(names)), ConfigValue(members)), ...);
}

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_MODULES_CONFIG_H_
