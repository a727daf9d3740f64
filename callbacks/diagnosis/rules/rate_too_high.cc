// rate-too-high: steps are large against the weights, and the loss has suffered.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"

namespace torchtap::internal {
namespace {

class RateTooHigh final : public HealthRule {
 public:
  // Where two losses pull against each other, either may well rise.
  void end_exam(Exam& exam) override {
    has_rivals_ |= std::ranges::count(exam.trace.ops, "ones_like", &Trace::Op::name) > 1;
  }

  void judge(Evidence& evidence) override {
    // Once the weights have overflowed, the updates say nothing more.
    has_overflowed_ |= evidence.is_exam && !std::isfinite(evidence.update);
    if (evidence.is_exam && std::isfinite(evidence.update) && evidence.update > largest_) {
      largest_ = evidence.update;
      for (const ParameterFacts& facts : evidence.parameters) {
        if (facts.optimizer >= 0 && facts.has_just_changed && facts.rate > rate_)
          rate_ = facts.rate;
      }
    }
    const Series* loss = evidence.metrics.find_metric(Metric::kLoss);
    const double first = evidence.first_loss();
    if (!(evidence.is_exam || evidence.is_last) || (evidence.steps < 8 && !evidence.is_last) ||
        !(first > 0) || !rate_ ||
        evidence.has_found({"not-zeroed", "input-scale", "loss-mismatch"}))
      return;
    double peak = 0;
    for (const Point& point : loss->points)
      peak = point.non_finite ? peak : std::max(peak, point.value / first);
    const double now = evidence.recent_loss() / first;
    // The loss alone does not tell: a first batch may be easy, or a term be faded in.
    const bool diverges = (now > 3 && largest_ > 0.1) ||
                          (now > 100 && peak > 100 && has_overflowed_) ||
                          (peak > 20 && largest_ > 1 && now > 1);
    const bool stalls =
        evidence.steps >= 59 && now > 0.7 && largest_ > 0.2 && (peak > 3 || largest_ > 1);
    has_rivals_ |= std::ranges::any_of(evidence.parameters,
                                       [](const auto& each) { return each.optimizer > 0; });
    if ((!diverges && !stalls) || (has_rivals_ && largest_ < 1)) return;
    evidence.report(
        {"rate-too-high", evidence.root,
         absl::StrFormat("has had its weights changed by up to %.2g times their size in one step, "
                         "and its loss has gone from %.3g to %.3g, by way of %.3g",
                         largest_, first, now * first, peak * first),
         absl::StrFormat(
             "The learning rate of %.2g is probably too high. Try a tenth of it, or a warm-up.",
             *rate_)});
  }

 private:
  bool has_rivals_ = false, has_overflowed_ = false;
  double largest_ = 0;
  std::optional<double> rate_;
};

}  // namespace

Rule rate_too_high_rule() { return std::make_shared<RateTooHigh>(); }

}  // namespace torchtap::internal
