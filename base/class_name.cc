#include "torchtap/base/class_name.h"

#include <mutex>
#include <string_view>
#include <typeindex>
#include <unordered_map>

#include <c10/util/Type.h>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace torchtap::internal {
namespace {

std::string short_name(std::string_view name) {
  absl::ConsumePrefix(&name, "torchtap::HookedImpl<");
  std::string outermost;  // The text outside all brackets, since the last "::".
  int depth = 0;
  for (const char c : name) {
    if (c == '<' || c == '(' || c == '[') {
      ++depth;
    } else if (c == '>' || c == ')' || c == ']') {
      --depth;
    } else if (depth == 0 && c == ':') {
      outermost.clear();
    } else if (depth == 0 && c != ' ') {
      outermost += c;
    }
  }
  return outermost == "Impl" ? outermost : std::string(absl::StripSuffix(outermost, "Impl"));
}

}  // namespace

const std::string& class_name(const std::type_info& type) {
  static absl::NoDestructor<std::unordered_map<std::type_index, std::string>> names;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  auto [entry, is_new] = names->try_emplace(type);
  if (is_new) entry->second = short_name(c10::demangle(type.name()));
  return entry->second;
}

std::string describe(const std::type_info& type, const std::string& path) {
  return path.empty() ? class_name(type) : absl::StrCat(class_name(type), " at '", path, "'");
}

}  // namespace torchtap::internal
