// not-updated: a group of an optimizer gets gradients, and none of its weights changes.

#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"

namespace torchtap::internal {
namespace {

// Accumulation by hand rarely takes longer.
constexpr int64_t kStillSteps = 127, kStillStepsAtTheEnd = 7;
// A smaller step may be lost to rounding in a float.
constexpr double kVisible = 1e-7;

class NotUpdated final : public HealthRule {
 public:
  void judge(Evidence& evidence) override {
    if (evidence.steps < (evidence.is_last ? kStillStepsAtTheEnd : kStillSteps)) return;
    std::set<std::pair<int, int>> moving;
    for (const ParameterFacts& facts : evidence.parameters) {
      if (facts.changes > 0) moving.emplace(facts.optimizer, facts.group);
    }
    for (const ParameterFacts& facts : evidence.parameters) {
      if (facts.optimizer < 0 || facts.nonzero_gradients < 3 ||
          moving.contains({facts.optimizer, facts.group}))
        continue;
      const double rate = facts.rate.value_or(1);
      if (rate > 0 && rate * facts.gradient_norm < kVisible * facts.values.l2) continue;
      evidence.report(
          {"not-updated", facts.place,
           absl::StrFormat(
               "gets gradients of norm %.2g for '%s', which has not changed in %d batches",
               facts.gradient_norm, facts.name, evidence.steps),
           rate == 0 ? "Its learning rate is 0. Check the optimizer's options and the schedule."
                     : "Call step() on its optimizer after backward(), and zero_grad() only after "
                       "that. In half precision, a small step is lost to rounding."});
    }
  }
};

}  // namespace

Rule not_updated_rule() { return std::make_shared<NotUpdated>(); }

}  // namespace torchtap::internal
