// Reads the head of a declaration: its tokens up to the `{` or `;`. Time is linear in their number.

#ifndef TORCHTAP_HOOKS_INSTRUMENT_HEADS_H_
#define TORCHTAP_HOOKS_INSTRUMENT_HEADS_H_

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtap/hooks/instrument/tokens.h"

namespace torchtap::instrument {

using Names = std::set<std::string, std::less<>>;

struct Parameter {
  std::string_view name;  // Empty if it has none.
  const char* name_at;    // Where a name can be put.
  bool is_pack;
};

struct FunctionHead {
  Token name;
  std::string_view qualifier;  // The last class or namespace before the name, if any.
  std::vector<Parameter> parameters;
  std::optional<std::string> template_arguments;  // Such as "T, Rest...".
  bool has_no_object = false;                     // It is static, a friend, or constexpr.
  bool takes_autograd_context = false;
  bool deduces_result = false;
  std::string_view obstacle;  // Why it cannot be instrumented, if so.
};

// Only for a function with one of these names.
std::optional<FunctionHead> read_function(Tokens written, const Names& names);

struct ClassHead {
  std::string_view name;
  bool has_bases;
};
std::optional<ClassHead> read_class(Tokens written);

}  // namespace torchtap::instrument

#endif  // TORCHTAP_HOOKS_INSTRUMENT_HEADS_H_
