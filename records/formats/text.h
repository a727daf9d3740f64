// Users' names, which are any bytes, as text that other programs can read.

#ifndef TORCHTAP_RECORDS_FORMATS_TEXT_H_
#define TORCHTAP_RECORDS_FORMATS_TEXT_H_

#include <string>

namespace torchtap::internal {

// Text that is not UTF-8 is escaped as in C.
std::string as_utf8(std::string text);

// With its quotes. It holds no `<`, so it may stand in a page's script element.
std::string json_string(const std::string& text);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_FORMATS_TEXT_H_
