// Which operators a hook is for.

#ifndef TORCHTAP_HOOKS_INTERCEPT_HOOKED_OPERATORS_H_
#define TORCHTAP_HOOKS_INTERCEPT_HOOKED_OPERATORS_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "torchtap/tree/operator_path.h"

namespace torchtap::internal {

// The hooks that were attached together. An operator goes to the innermost of their modules.
struct OperatorGroup {
  // Warns of a name that never came, although its module ran.
  ~OperatorGroup();

  std::atomic<bool> has_run = false;
  std::map<std::string, std::atomic<bool>> has_fired;  // By name.
};

class HookedOperators {
 public:
  struct Pattern : OperatorName {
    std::atomic<bool>* has_fired;
  };

  HookedOperators(const std::vector<std::string>& names, std::shared_ptr<OperatorGroup> group);

  // The hook's path, with a last "*" replaced by the operator's name. Thread-safe.
  const std::string& path_for(const std::string& path, std::string_view called);

  const std::shared_ptr<OperatorGroup> group;
  std::vector<Pattern> patterns;

 private:
  std::mutex mutex_;
  std::map<std::string, std::string, std::less<>> paths_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_INTERCEPT_HOOKED_OPERATORS_H_
