// Parses the grammar in "sheet.h".

#include <utility>

#include "absl/strings/str_cat.h"
#include "torchtap/base/scanner.h"
#include "torchtap/tree/operator_path.h"
#include "torchtap/tree/sheet.h"

namespace torchtap {
namespace {

constexpr std::string_view kSpace = " \t\v\f";
constexpr std::string_view kSpaceOrNewline = " \t\v\f\r\n";
constexpr std::string_view kStatementEnd = ";\r\n";
constexpr std::string_view kWordEnd = " \t\v\f\r\n;:,<>#*()[]{}";

}  // namespace

class Sheet::Parser {
 public:
  explicit Parser(std::string_view text) : in_(text, "selector", kMaxBytes) {}

  std::vector<Statement> sheet() {
    std::vector<Statement> statements;
    while (true) {
      in_.take_any(" \t\v\f\r\n;");
      if (in_.at_end()) return statements;
      statements.push_back(statement());
    }
  }

 private:
  bool at_statement_end() const { return in_.at_end() || in_.at_any(kStatementEnd); }

  bool list_continues() {
    in_.take_any(kSpace);
    if (!in_.take(',')) return false;
    in_.take_any(kSpaceOrNewline);
    return !at_statement_end();
  }

  Statement statement() {
    Statement result = {.chains = {chain()}, .tags = {}};
    while (list_continues()) result.chains.push_back(chain());
    if (in_.take(':')) {
      in_.take_any(kSpace);
      result.tags.push_back(word("a tag"));
      while (list_continues()) result.tags.push_back(word("a tag"));
    }
    if (!at_statement_end()) in_.fail("expected , or ; or the end of the line");
    return result;
  }

  Chain chain() {
    Chain atoms = {atom()};
    while (true) {
      const bool spaced = !in_.take_any(kSpace).empty();
      if (in_.take_word("::")) {
        atoms.back().op = internal::OperatorName::read(in_).str();
        return atoms;
      }
      if (at_statement_end() || in_.at_any(",:")) return atoms;
      const bool direct_child = in_.take('>');
      if (!spaced && !direct_child) in_.fail("expected a space or > before another atom");
      in_.take_any(kSpace);
      if (atoms.size() == kMaxChainAtoms) {
        in_.fail(absl::StrCat("a chain may have ", kMaxChainAtoms, " atoms"));
      }
      atoms.emplace_back(atom()).direct_child = direct_child;
    }
  }

  Atom atom() {
    if (++num_atoms_ > kMaxAtoms) in_.fail(absl::StrCat("it has over ", kMaxAtoms, " atoms"));
    Atom result;
    result.offset = in_.offset();
    if (in_.take('*')) return result;
    if (internal::Scanner(in_).take_word("::") || in_.take_word("(root)")) {
      result.kind = Atom::kRoot;
    } else if (!in_.take('#')) {
      result.kind = Atom::kClass;
      result.text = word("a class name, #name or *");
    } else if (in_.take('<')) {
      result.kind = Atom::kName;
      result.text = in_.take_quoted('>');
    } else {
      result.text = word("a name after #");
      result.kind = result.text == "root" ? Atom::kRoot : Atom::kName;
    }
    return result;
  }

  std::string word(std::string_view expected) {
    const std::string_view text = in_.take_until(kWordEnd);
    if (text.empty()) in_.fail(absl::StrCat("expected ", expected));
    return std::string(text);
  }

  internal::Scanner in_;
  size_t num_atoms_ = 0;
};

Sheet::Sheet(std::string_view text) : statements_(Parser(text).sheet()) { text_ = text; }

}  // namespace torchtap
