// What must hold for any text given to the instrumenting tool.

#ifndef TORCHTAP_TESTS_FUZZ_SOURCES_H_
#define TORCHTAP_TESTS_FUZZ_SOURCES_H_

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>

#include "torchtap/hooks/instrument/rewrite.h"

namespace torchtap {

inline std::string instrumented(std::string_view text, bool is_copy = false) {
  return instrument::rewrite({{"m.cc", std::string(text)}}, {}, is_copy).texts[0];
}

// Returns whether the tool changed the text. Throws if it misbehaves.
inline bool check_source(std::string_view text) {
  const std::string copy = instrumented(text, true);
  if (text.find("TORCHTAP_") != std::string_view::npos) return false;  // It may be replaced.
  const std::string_view lines = std::string_view(copy).substr(copy.find("#line 1"));
  if (std::ranges::count(lines, '\n') != std::ranges::count(text, '\n') + 1)
    throw std::logic_error("the lines have moved:\n" + copy);
  const std::string once = instrumented(text);
  size_t kept = 0;
  for (const char c : once) kept += kept < text.size() && text[kept] == c ? 1 : 0;
  if (kept != text.size()) throw std::logic_error("text is lost:\n" + once);
  return once != text;
}

}  // namespace torchtap

#endif  // TORCHTAP_TESTS_FUZZ_SOURCES_H_
