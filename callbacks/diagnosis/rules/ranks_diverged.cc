// ranks-diverged: the replicas of a parameter differ, in exam after exam.

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"

namespace torchtap::internal {
namespace {

constexpr double kSpread = 1e-5;
// A job may average its weights only every few steps.
constexpr int kDriftingExams = 7;

class RanksDiverged final : public HealthRule {
 public:
  void judge(Evidence& evidence) override {
    streaks_.resize(evidence.parameters.size());
    for (size_t i = 0; i < streaks_.size(); ++i) {
      const ParameterFacts& facts = evidence.parameters[i];
      if (evidence.is_exam) streaks_[i] = facts.spread > kSpread ? streaks_[i] + 1 : 0;
      if (streaks_[i] < (evidence.is_last && streaks_[i] + 1 >= facts.exams ? 2 : kDriftingExams))
        continue;
      evidence.report(
          {"ranks-diverged", facts.place,
           absl::StrFormat("differs between the ranks: the sums of '%s' are %.2g of its norm apart",
                           facts.name, facts.spread),
           streaks_[i] == facts.exams
               ? "They differed from the start. Broadcast the weights from rank 0, or seed all "
                 "ranks alike while they build the model."
               : "They were equal at first. Average every gradient across the ranks before each "
                 "step, and give all the same rate."});
    }
  }

 private:
  std::vector<int> streaks_;
};

}  // namespace

Rule ranks_diverged_rule() { return std::make_shared<RanksDiverged>(); }

}  // namespace torchtap::internal
