// The cursor that the path and the selector parsers share.

#ifndef TORCHTAP_BASE_SCANNER_H_
#define TORCHTAP_BASE_SCANNER_H_

#include <algorithm>
#include <string>
#include <string_view>

#include <c10/util/Exception.h>

#include "torchtap/base/messages.h"

namespace torchtap::internal {

class Scanner {
 public:
  // `what` names the language in errors.
  Scanner(std::string_view text, std::string_view what, size_t max_size)
      : text_(text), what_(what) {
    TORCH_CHECK(text.size() <= max_size, "A ", what, " may be ", max_size,
                " bytes long, and this one is ", text.size(), ".");
  }

  size_t offset() const { return offset_; }
  bool at_end() const { return offset_ == text_.size(); }
  bool at_any(std::string_view chars) const {
    return !at_end() && chars.find(text_[offset_]) != std::string_view::npos;
  }

  bool take(char c) {
    if (!at_any({&c, 1})) return false;
    ++offset_;
    return true;
  }
  bool take_word(std::string_view word) {
    return text_.substr(offset_).starts_with(word) && !take_to(offset_ + word.size()).empty();
  }
  std::string_view take_any(std::string_view chars) {
    return take_to(text_.find_first_not_of(chars, offset_));
  }
  std::string_view take_until(std::string_view chars) {
    return take_to(text_.find_first_of(chars, offset_));
  }

  // After an opening quote or bracket: the text up to `close`. A backslash escapes the next byte.
  std::string take_quoted(char close) {
    std::string name;
    while (!take(close)) {
      take('\\');
      if (at_end()) fail(std::string("expected a closing ") + close);
      name += text_[offset_++];
    }
    if (name.empty()) fail("a name cannot be empty");
    return name;
  }

  [[noreturn]] void fail(const std::string& problem) const {
    TORCH_CHECK(false, "Bad ", what_, ": ", problem, ", ", point_at(text_, offset_));
  }

 private:
  std::string_view take_to(size_t end) {
    const std::string_view taken = text_.substr(offset_, std::min(end, text_.size()) - offset_);
    offset_ += taken.size();
    return taken;
  }

  std::string_view text_;
  std::string_view what_;
  size_t offset_ = 0;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_SCANNER_H_
