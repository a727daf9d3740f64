#include "torchtap/modules/config.h"

#include <array>
#include <charconv>
#include <cmath>
#include <ostream>

#include "absl/functional/overload.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "torchtap/tree/path.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap {
namespace {

std::string quote(const std::string& text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

std::string spell(double number) {
  if (std::isnan(number)) return "nan";
  std::array<char, 32> buffer = {};
  const std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number).ptr);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

}  // namespace

std::string ConfigValue::str() const {
  const auto add_element = [](std::string* out, const ConfigValue& value) { *out += value.str(); };
  const auto add_item = [](std::string* out, const Config::value_type& item) {
    absl::StrAppend(out, quote(item.first), ": ", item.second.str());
  };
  return std::visit(
      absl::Overload{[](std::nullptr_t) -> std::string { return "null"; },
                     [](bool value) -> std::string { return value ? "true" : "false"; },
                     [](int64_t value) { return absl::StrCat(value); },
                     [](double value) { return spell(value); },
                     [](const std::string& value) { return quote(value); },
                     [&](const List& list) {
                       return absl::StrCat("[", absl::StrJoin(list, ", ", add_element), "]");
                     },
                     [&](const Config& map) {
                       return absl::StrCat("{", absl::StrJoin(map, ", ", add_item), "}");
                     }},
      value_);
}

std::ostream& operator<<(std::ostream& stream, const ConfigValue& value) {
  return stream << value.str();
}

Config config(const torch::nn::Module& module, bool recurse) {
  const internal::Snapshot model(module);
  Config all;
  for (size_t node = 0; node < (recurse ? model.modules.size() : 1); ++node) {
    for (auto& [key, value] : internal::Declarations<Config>::of(*model.modules[node])) {
      all.emplace(join_names(model.tree.path(node), key), std::move(value));
    }
  }
  return all;
}

std::string to_string(const Config& config) {
  return absl::StrJoin(
      config, ", ", absl::PairFormatter(absl::AlphaNumFormatter(), "=", absl::StreamFormatter()));
}

}  // namespace torchtap
