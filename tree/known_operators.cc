#include "torchtap/tree/known_operators.h"

#include <set>
#include <string>

#include <ATen/core/dispatch/Dispatcher.h>

#include "absl/strings/strip.h"
#include "torchtap/base/messages.h"
#include "torchtap/tree/operator_path.h"

namespace torchtap::internal {

void check_operator(std::string_view text) {
  const std::string name = OperatorName::of(text).name;
  if (name == "*" || name.starts_with('@')) return;
  const std::string whole = name.find("::") == std::string::npos ? "aten::" + name : name;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  // Listing all of them takes a millisecond.
  for (const char* overload : {"", "Tensor", "int"}) {
    if (dispatcher.findOp({whole, overload})) return;
  }
  std::set<std::string> known;
  for (const c10::OperatorName& each : dispatcher.getAllOpNames()) {
    if (each.name == whole) return;
    known.emplace(absl::StripPrefix(each.name, "aten::"));
  }
  TORCH_CHECK(false, "There is no operator '", name, "'. ",
              nearest_names(name, {known.begin(), known.end()}), " Write a tt::tap as @", name,
              ".");
}

}  // namespace torchtap::internal
