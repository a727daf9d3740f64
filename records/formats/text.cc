#include "torchtap/records/formats/text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "re2/re2.h"

namespace torchtap::internal {

std::string as_utf8(std::string text) {
  static const LazyRE2 kUtf8 = {
      R"((?:[\x00-\x7f]|(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|)"
      R"((?:[\xe1-\xec\xee\xef]|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f]))"
      R"([\x80-\xbf])[\x80-\xbf])*)",
      RE2::Latin1};
  const auto is_ascii = [](char c) { return absl::ascii_isascii(c); };
  if (std::ranges::all_of(text, is_ascii) || RE2::FullMatch(text, *kUtf8)) return text;
  return absl::CHexEscape(text);
}

std::string json_string(const std::string& text) {
  std::string json = "\"";
  for (const char c : as_utf8(text)) {
    if (absl::ascii_iscntrl(c) || c == '<') {
      absl::StrAppendFormat(&json, "\\u%04x", c);
      continue;
    }
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  return json + '"';
}

}  // namespace torchtap::internal
