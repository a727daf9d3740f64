// not-zeroed: a gradient outlives the step that used it.
//
// Accumulation adds to older gradients too, and so does a GAN's other pass. But there, either the
// batch that steps or the next one starts from none.

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"

namespace torchtap::internal {
namespace {

class NotZeroed final : public HealthRule {
 public:
  void judge(Evidence& evidence) override {
    pairs_.resize(evidence.parameters.size());
    for (size_t i = 0; i < pairs_.size(); ++i) {
      const ParameterFacts& facts = evidence.parameters[i];
      auto& [was_piled_up, piled, cleared] = pairs_[i];
      if (evidence.is_exam) {
        if (evidence.follows_last_exam && facts.has_just_changed && was_piled_up)
          ++(facts.is_piled_up ? piled : cleared);
        was_piled_up = facts.is_piled_up;
      }
      // A copy that follows other weights, as a moving average does, changes without a step.
      if (piled <= cleared || piled < (evidence.is_last ? 1 : 2) ||
          (evidence.has_optimizer && facts.optimizer < 0))
        continue;
      evidence.report({"not-zeroed", facts.place,
                       absl::StrFormat("adds the new gradient of '%s' to one that a step has used "
                                       "already, in %d of %d steps examined",
                                       facts.name, piled, piled + cleared),
                       "Each step then follows the sum of all earlier gradients. Call zero_grad() "
                       "on its optimizer after every step.",
                       "", Direction::kBackward});
    }
  }

 private:
  struct Pairs {
    bool was_piled_up = false;
    int piled = 0, cleared = 0;
  };
  std::vector<Pairs> pairs_;
};

}  // namespace

Rule not_zeroed_rule() { return std::make_shared<NotZeroed>(); }

}  // namespace torchtap::internal
