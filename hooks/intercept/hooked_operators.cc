#include "torchtap/hooks/intercept/hooked_operators.h"

#include <exception>
#include <utility>

#include <c10/util/Exception.h>

namespace torchtap::internal {

OperatorGroup::~OperatorGroup() {
  if (!has_run || std::uncaught_exceptions() > 0) return;
  for (const auto& [name, fired] : has_fired) {
    if (fired) continue;
    TORCH_WARN("The hooks on the operator '", name,
               "' never fired: their modules ran without calling it. ",
               "Operators are seen as the model calls them, so a Linear may show as addmm. Hook * "
               "to see them all.");
  }
}

HookedOperators::HookedOperators(const std::vector<std::string>& names,
                                 std::shared_ptr<OperatorGroup> group)
    : group(std::move(group)) {
  for (const std::string& name : names)
    patterns.push_back({OperatorName::of(name), &this->group->has_fired[name]});
}

const std::string& HookedOperators::path_for(const std::string& path, std::string_view called) {
  if (!path.ends_with("::*")) return path;  // NOLINT(bugprone-return-const-ref-from-parameter)
  called = without_in_place(called);
  const std::scoped_lock lock(mutex_);
  const auto found = paths_.find(called);
  if (found != paths_.end()) return found->second;
  return paths_.emplace(called, path.substr(0, path.size() - 1).append(called)).first->second;
}

}  // namespace torchtap::internal
