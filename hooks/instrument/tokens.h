// Cuts C++ source into tokens, without preprocessing it. Any bytes are accepted.

#ifndef TORCHTAP_HOOKS_INSTRUMENT_TOKENS_H_
#define TORCHTAP_HOOKS_INSTRUMENT_TOKENS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace torchtap::instrument {

struct Token {
  enum Kind : uint8_t { kWord, kLiteral, kPunctuation, kDirective };

  bool operator==(std::string_view other) const { return text == other; }
  const char* begin() const { return text.data(); }
  const char* end() const { return text.data() + text.size(); }

  Kind kind = kPunctuation;
  std::string_view text;  // A part of the source. A directive is one token.
  size_t line = 0;
};
using Tokens = std::span<const Token>;

// Leaves out comments. `>>` is two tokens.
std::vector<Token> tokenize(std::string_view source);

// The index after the bracket that closes the one at `open`, or the size if none does. Angle
// brackets count only if the first is one, and not inside other brackets.
size_t skip_brackets(Tokens tokens, size_t open);
// The index of the `<` that the `>` at `close` ends, or 0.
size_t opening_angle(Tokens tokens, size_t close);

inline bool is_any_of(const Token& token, std::initializer_list<std::string_view> texts) {
  for (const std::string_view text : texts) {
    if (token == text) return true;
  }
  return false;
}

}  // namespace torchtap::instrument

#endif  // TORCHTAP_HOOKS_INSTRUMENT_TOKENS_H_
