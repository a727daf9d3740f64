#include "torchtap/tree/path.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "torchtap/base/scanner.h"

namespace torchtap {
namespace {

using internal::Scanner;

constexpr std::string_view kSpace = " \t\r\n\v\f";
constexpr std::string_view kPunctuation = ".[]<>()'\"\\";

void refuse_call(const Scanner& in) {
  if (in.at_any("()")) in.fail("a path only names modules, and cannot call anything");
}

std::string parse_name(Scanner& in) {
  if (in.take('<')) return in.take_quoted('>');
  const std::string_view name = absl::StripAsciiWhitespace(in.take_until(kPunctuation));
  refuse_call(in);
  if (name.empty()) in.fail("expected a name");
  return std::string(name);
}

std::optional<int64_t> parse_integer(Scanner& in) {
  in.take_any(kSpace);
  const std::string_view digits = in.take_any("-0123456789");
  if (digits.empty()) return std::nullopt;
  int64_t value = 0;
  if (!absl::SimpleAtoi(digits, &value)) in.fail("this is not a 64-bit integer");
  in.take_any(kSpace);
  return value;
}

Path::Step parse_index(Scanner& in) {
  const std::optional<int64_t> first = parse_integer(in);
  if (in.take(':')) return Path::Slice{first, parse_integer(in)};
  if (first) return *first;
  if (in.take('\'')) return in.take_quoted('\'');
  if (in.take('"')) return in.take_quoted('"');
  in.fail("expected an integer, a slice or a quoted name");
}

std::string spell(const std::string& name) {
  if (name.find_first_of(kPunctuation) == std::string::npos &&
      absl::StripAsciiWhitespace(name) == name) {
    return name;
  }
  return absl::StrCat("<", absl::StrReplaceAll(name, {{"\\", "\\\\"}, {">", "\\>"}}), ">");
}

std::string spell(std::optional<int64_t> bound) { return bound ? absl::StrCat(*bound) : ""; }

}  // namespace

Path::Path(std::string_view text) {
  Scanner in(text, "path", kMaxBytes);
  for (in.take_any(kSpace); !in.at_end(); in.take_any(kSpace)) {
    if (steps_.size() == kMaxSteps) in.fail(absl::StrCat("it has over ", kMaxSteps, " steps"));
    refuse_call(in);
    if (in.take('[')) {
      offsets_.push_back(in.offset());
      steps_.push_back(parse_index(in));
      in.take_any(kSpace);
      if (!in.take(']')) in.fail("expected a closing ]");
    } else {
      if (!steps_.empty() && !in.take('.')) in.fail("expected . or [");
      in.take_any(kSpace);
      offsets_.push_back(in.offset());
      steps_.emplace_back(parse_name(in));
    }
  }
}

std::string Path::str() const {
  std::string text;
  for (const Step& step : steps_) {
    if (const auto* name = std::get_if<std::string>(&step)) {
      text = join_names(text, spell(*name));
    } else if (const auto* slice = std::get_if<Slice>(&step)) {
      absl::StrAppend(&text, "[", spell(slice->begin), ":", spell(slice->end), "]");
    } else {
      absl::StrAppend(&text, "[", std::get<int64_t>(step), "]");
    }
  }
  return text;
}

Path operator/(const Path& a, const Path& b) {
  Path joined;
  joined.steps_ = a.steps_;
  joined.steps_.insert(joined.steps_.end(), b.steps_.begin(), b.steps_.end());
  return joined;
}

std::string join_names(std::string_view parent, std::string_view child) {
  return absl::StrCat(parent, parent.empty() || child.empty() ? "" : ".", child);
}

}  // namespace torchtap
