#include "torchtap/tree/known_classes.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "absl/base/no_destructor.h"
#include "torchtap/base/class_name.h"

namespace torchtap::internal {
namespace {

constinit std::mutex mutex;

std::vector<const std::type_info*>& types() {
  static absl::NoDestructor<std::vector<const std::type_info*>> types;
  return *types;
}

}  // namespace

void add_known_class(const std::type_info& type) {
  const std::scoped_lock lock(mutex);
  types().push_back(&type);
}

bool is_known_class(std::string_view name) {
  const std::scoped_lock lock(mutex);
  return std::ranges::any_of(types(), [&](const auto* type) { return class_name(*type) == name; });
}

}  // namespace torchtap::internal
