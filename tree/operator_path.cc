#include "torchtap/tree/operator_path.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "torchtap/base/scanner.h"

namespace torchtap::internal {
namespace {

constexpr std::string_view kSeparators = " \t\v\f\r\n,;";
constexpr std::string_view kWordEnd = " \t\v\f\r\n,;:<>#*()[]{}";
constexpr size_t kMaxBytes = 65536;

}  // namespace

OperatorName OperatorName::read(Scanner& in) {
  OperatorName result;
  if (in.take('*')) return {"*", std::nullopt};
  for (const std::string_view prefix : {"aten::", "torch::", "at::"}) in.take_word(prefix);
  do {
    const std::string_view word = in.take_until(kWordEnd);
    if (word.empty() || word == "@") in.fail("expected an operator, such as relu");
    if (absl::ascii_isupper(word[0]))
      in.fail("name a class without its namespace, or an operator in lower case");
    result.name.append(result.name.empty() ? "" : "::").append(word);
  } while (in.take_word("::"));
  if (!in.take('[')) return result;
  if (!absl::SimpleAtoi(in.take_any("0123456789 "), &result.call.emplace()) || !in.take(']'))
    in.fail("expected the number of a call, from 0, and then ]");
  return result;
}

OperatorName OperatorName::of(std::string_view text) {
  OperatorName result = {std::string(text.substr(0, text.find('['))), std::nullopt};
  if (int64_t call = 0;
      text.ends_with(']') && result.name.size() < text.size() &&
      absl::SimpleAtoi(text.substr(0, text.size() - 1).substr(result.name.size() + 1), &call))
    result.call = call;
  return result;
}

std::vector<std::string> OperatorName::read_list(std::string_view text) {
  Scanner in(text, "list of operators", kMaxBytes);
  std::vector<std::string> names;
  for (in.take_any(kSeparators); !in.at_end() || names.empty();) {
    std::string name = read(in).str();
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
    if (in.take_any(kSeparators).empty() && !in.at_end()) in.fail("expected a comma");
  }
  return names;
}

}  // namespace torchtap::internal
