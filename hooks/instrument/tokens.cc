#include "torchtap/hooks/instrument/tokens.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace torchtap::instrument {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_part(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || c == '_' || c == '$' || byte >= 0x80;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {
    if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
  }

  std::vector<Token> all() {
    std::vector<Token> tokens;
    for (bool starts_line = true; !rest_.empty();) {
      if (rest_[0] == '\n') {
        advance(1);
        starts_line = true;
      } else if (!skip_blank()) {
        const std::string_view before = rest_;
        const size_t line = line_;
        const Token::Kind kind = starts_line && rest_[0] == '#' ? directive() : token();
        tokens.push_back({kind, before.substr(0, before.size() - rest_.size()), line});
        starts_line = false;
      }
    }
    return tokens;
  }

 private:
  char at(size_t index) const { return index < rest_.size() ? rest_[index] : '\0'; }

  void advance(size_t count) {
    const std::string_view passed = rest_.substr(0, count);
    line_ += std::ranges::count(passed, '\n');
    rest_.remove_prefix(passed.size());
  }

  void advance_past(std::string_view end, size_t from) {
    advance(std::min(rest_.find(end, from), rest_.size()) + end.size());
  }

  // A backslash at the end of a line joins the next one to it.
  bool skip_splice() {
    const size_t size = rest_.starts_with("\\\r\n") ? 3 : 2;
    if (at(0) != '\\' || at(size - 1) != '\n') return false;
    advance(size);
    return true;
  }

  // Anything blank but the end of a line.
  bool skip_blank() {
    if (rest_.starts_with("/*")) {
      advance_past("*/", 2);
    } else if (rest_.starts_with("//")) {
      while (!rest_.empty() && rest_[0] != '\n') {
        if (!skip_splice()) advance(1);
      }
    } else if (std::isspace(static_cast<unsigned char>(rest_[0])) != 0) {
      advance(1);
    } else {
      return skip_splice();
    }
    return true;
  }

  Token::Kind directive() {
    while (!rest_.empty() && rest_[0] != '\n') {
      if (!skip_blank()) token();
    }
    return Token::kDirective;
  }

  // One that is not closed ends with its line, as an apostrophe in prose under `#if 0` must.
  void quoted() {
    const char quote = rest_[0];
    advance(1);
    while (!rest_.empty() && rest_[0] != '\n' && rest_[0] != quote) {
      if (!skip_splice()) advance(rest_[0] == '\\' ? 2 : 1);
    }
    if (at(0) == quote) advance(1);
  }

  bool raw_string() {
    const size_t open = rest_.substr(0, 18).find('(');
    if (open == std::string_view::npos) return false;
    advance_past(std::string(")").append(rest_.substr(1, open - 1)).append("\""), open);
    return true;
  }

  Token::Kind token() {
    if (rest_[0] == '"' || rest_[0] == '\'') {
      quoted();
      return Token::kLiteral;
    }
    size_t size = 0;
    if (is_digit(rest_[0])) {
      while (is_word_part(at(size)) || at(size) == '.' ||
             (at(size) == '\'' && is_word_part(at(size + 1))))
        ++size;
      advance(size);
      return Token::kLiteral;
    }
    while (is_word_part(at(size))) ++size;
    if (size > 0) {
      const Token word = {Token::kWord, rest_.substr(0, size)};
      advance(size);
      const bool is_raw = at(0) == '"' && is_any_of(word, {"R", "LR", "uR", "UR", "u8R"});
      return is_raw && raw_string() ? Token::kLiteral : Token::kWord;
    }
    size = 1;
    for (const std::string_view each :
         {"...", "::", "->", "&&", "||", "<<", "<=", ">=", "==", "!="}) {
      if (rest_.starts_with(each)) size = each.size();
    }
    advance(size);
    return Token::kPunctuation;
  }

  std::string_view rest_;
  size_t line_ = 1;
};

int nesting(const Token& token) {
  if (is_any_of(token, {"(", "[", "{"})) return 1;
  return is_any_of(token, {")", "]", "}"}) ? -1 : 0;
}

int angle(const Token& token) { return static_cast<int>(token == "<") - (token == ">" ? 1 : 0); }

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(source).all(); }

size_t skip_brackets(Tokens tokens, size_t open) {
  int64_t depth = 0;
  int64_t angles = 0;
  for (size_t i = open; i < tokens.size(); ++i) {
    depth += nesting(tokens[i]);
    if (depth == 0 && tokens[open] == "<") angles += angle(tokens[i]);
    if (depth == 0 && angles == 0) return i + 1;
  }
  return tokens.size();
}

size_t opening_angle(Tokens tokens, size_t close) {
  int64_t depth = 0;
  int64_t angles = 0;
  for (size_t i = close; i > 0; --i) {
    depth += nesting(tokens[i]);
    if (depth == 0) angles += angle(tokens[i]);
    if (angles == 0) return i;
  }
  return 0;
}

}  // namespace torchtap::instrument
