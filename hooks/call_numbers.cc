#include "torchtap/hooks/call_numbers.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include "torchtap/base/libtorch/reliance.h"

namespace torchtap::internal {

// Evaluation never ends a list of calls without gradients, so the list has a limit.
constexpr ptrdiff_t kCallsRemembered = 4096;

std::optional<int64_t> CallNumbers::find_repeated() {
  const int pass = without_gradients_.empty() ? -1 : current_backward_pass();
  const std::optional<NodeId> node = pass < 0 ? std::nullopt : running_function();
  if (!node) return std::nullopt;
  require(Reliance::kFunctionNodeComesFirst);
  const std::pair now(pass, *node);
  if (std::exchange(repeating_, now) != now) repeated_ = 0;
  size_t seen = 0;
  for (const auto& [after, index] : without_gradients_) {
    // A checkpoint inside this one has made a later node.
    if (after.thread != node->thread || after.number < node->number || seen++ != repeated_)
      continue;
    ++repeated_;
    return index;
  }
  return std::nullopt;
}

CallNumber CallNumbers::next() {
  const std::optional<int64_t> repeated = find_repeated();
  const int64_t index = repeated ? *repeated : count_++;
  if (!c10::GradMode::is_enabled() && !c10::InferenceMode::is_enabled()) {
    if (std::ssize(without_gradients_) == 2 * kCallsRemembered) {
      without_gradients_.erase(without_gradients_.begin(),
                               without_gradients_.begin() + kCallsRemembered);
    }
    without_gradients_.emplace_back(latest_node(), index);
  }
  return {index, repeated.has_value()};
}

}  // namespace torchtap::internal
