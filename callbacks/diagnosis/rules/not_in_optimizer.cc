// not-in-optimizer: the optimizer and the model hold different tensors.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"

namespace torchtap::internal {
namespace {

class NotInOptimizer final : public HealthRule {
 public:
  void judge(Evidence& evidence) override {
    if (!evidence.has_optimizer || !evidence.has_settled()) return;
    // Whatever changes has an optimizer that the run does not know of.
    const auto is_idle = [](const ParameterFacts& each) {
      return each.is_trainable && each.exams >= 3 && each.changes == 0;
    };
    const auto is_stale = [&](const ParameterFacts& each) {
      return is_idle(each) && !each.is_in_model && each.gradients == 0;
    };
    const auto stale = std::ranges::find_if(evidence.parameters, is_stale);
    const bool has_stale = stale != evidence.parameters.end();
    constexpr const char* kRebuild =
        "A layer was probably replaced or copied after the optimizer was built. Build the "
        "optimizer last.";
    for (const ParameterFacts& facts : evidence.parameters) {
      if (!is_idle(facts) || facts.optimizer >= 0 || facts.nonzero_gradients == 0) continue;
      evidence.report(
          {"not-in-optimizer", facts.place,
           absl::StrFormat(
               "has the parameter '%s', which gets gradients of norm %.2g but is in no optimizer",
               facts.name, facts.gradient_norm),
           has_stale ? kRebuild
                     : "It never changes. Give it to the optimizer, or freeze it with "
                       "requires_grad_(false)."});
    }
    if (!has_stale) return;
    evidence.report(
        {"not-in-optimizer", stale->place,
         absl::StrFormat("does not use %d of the optimizer's tensors, the first of shape %s",
                         std::ranges::count_if(evidence.parameters, is_stale), stale->name),
         kRebuild});
  }
};

}  // namespace

Rule not_in_optimizer_rule() { return std::make_shared<NotInOptimizer>(); }

}  // namespace torchtap::internal
