// The part of a path after "::", which names operators inside a module.
//
//   relu        Every call of it, and of relu_. An operator outside ATen has its namespace.
//   relu[1]     The second in each call of the module.
//   @scores     What tt::tap("scores", x) shows.
//   *           All of them, each under its own name.

#ifndef TORCHTAP_TREE_OPERATOR_PATH_H_
#define TORCHTAP_TREE_OPERATOR_PATH_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace torchtap::internal {

class Scanner;

struct OperatorName {
  // Of what `str` gave.
  static OperatorName of(std::string_view text);
  // Both throw if the text breaks the grammar. A list has commas, spaces or lines between its
  // items.
  static OperatorName read(Scanner& in);
  static std::vector<std::string> read_list(std::string_view text);

  std::string str() const { return call ? name + "[" + std::to_string(*call) + "]" : name; }
  // `called` is an operator's own name.
  bool matches(std::string_view called) const {
    if (name == "*") return !called.starts_with("empty") && !called.starts_with("new_empty");
    return called.starts_with(name) && (called.size() == name.size() ||
                                        (called.size() == name.size() + 1 && called.back() == '_'));
  }

  std::string name;
  std::optional<int64_t> call;
};

// "relu" for "relu_".
inline std::string_view without_in_place(std::string_view name) {
  const bool is_in_place = name.ends_with('_') && !name.ends_with("__") && !name.starts_with('@');
  return name.substr(0, name.size() - (is_in_place ? 1 : 0));
}

// "block::relu". With an empty operator, the module's own path.
inline std::string operator_path(std::string module, std::string_view op) {
  return op.empty() ? module : module.append("::").append(op);
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_TREE_OPERATOR_PATH_H_
