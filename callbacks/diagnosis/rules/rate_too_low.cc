// rate-too-low: the weights barely move, though they keep their direction, and the loss stays.
//
// Those of a model that has converged wander to and fro instead.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"

namespace torchtap::internal {
namespace {

constexpr double kFrom = 127, kFromAtTheEnd = 59;
constexpr int64_t kUntil = 1000;
constexpr double kDriftForEachStep = 4e-5;
// The drift grows with this power of the time: 1 on a line, and 0.5 in a random walk.
constexpr double kStraight = 0.65;

class RateTooLow final : public HealthRule {
 public:
  // What the loss would be for a model that knows nothing.
  void on_operator(Exam& exam, const OperatorCall& call) override {
    if (exam.phase != Phase::kTrain || call.inputs.size() < 2 || looks_.size() > 2) return;
    const auto& shape = exam.trace.values[exam.trace.ops[call.op].inputs[0]].shape;
    if (call.name == "cross_entropy_loss" || call.name.starts_with("nll_loss")) {
      if (shape.size() >= 2) chance_ = std::log(shape[1]);
    } else if (call.name.starts_with("binary_cross_entropy")) {
      chance_ = std::numbers::ln2;
    } else if (call.name.ends_with("_loss") &&
               exam.trace.values[exam.trace.ops[call.op].inputs[1]].shape == shape) {
      const double power = call.name == "mse_loss" ? 2 : 1;
      exam.measure("targets", *call.inputs[1], [this, power](const TensorStats& targets) {
        chance_ = std::pow(targets.std, power) / 2;
      });
    }
  }

  void judge(Evidence& evidence) override {
    double rate = 0;
    for (const ParameterFacts& facts : evidence.parameters) {
      if (facts.optimizer >= 0 && facts.nonzero_gradients > 0)
        rate = std::max(rate, facts.rate.value_or(1));
    }
    if (evidence.is_exam)
      looks_.push_back({static_cast<double>(evidence.steps), evidence.drift, rate});
    if (!(evidence.is_exam || evidence.is_last) || looks_.empty() || evidence.is_resumed ||
        evidence.steps > kUntil ||
        looks_.back().steps < (evidence.is_last ? kFromAtTheEnd : kFrom) ||
        evidence.has_found({"not-updated", "no-gradient", "not-in-optimizer", "vanishing", "dead",
                            "saturated", "input-scale"}))
      return;
    const Look& now = looks_.back();
    const Look& early = *std::ranges::lower_bound(looks_, now.steps / 5, {}, &Look::steps);
    const bool is_straight =
        now.rate <= 1e-6 || now.drift > early.drift * std::pow(now.steps / early.steps, kStraight);
    const bool warms_up = now.rate > early.rate;
    const Series* loss = evidence.metrics.find_metric(Metric::kLoss);
    if (loss == nullptr || now.rate == 0 || now.rate > 1e-3 || warms_up || !is_straight ||
        now.drift > kDriftForEachStep * now.steps)
      return;
    const std::span<const Point> points = loss->points;
    const double before = mean_of(points.first((points.size() + 3) / 4));
    const double after = mean_of(points.last((points.size() + 3) / 4));
    // A model that has learned already is being tuned, which takes small steps.
    const bool is_untrained = chance_
                                  ? after > 0.7 * *chance_
                                  : after > 0.05 && now.drift < kDriftForEachStep * now.steps / 8;
    if (!is_untrained || after < 0.85 * before) return;
    evidence.report({"rate-too-low", evidence.root,
                     absl::StrFormat("has had its weights changed by %.2g of their size in %.0f "
                                     "batches, and its loss has gone from %.3g to %.3g",
                                     now.drift, now.steps, before, after),
                     absl::StrFormat("The learning rate of %.2g is probably too low. Try a hundred "
                                     "times that, and check what a schedule does to it.",
                                     now.rate)});
  }

 private:
  struct Look {
    double steps, drift, rate;
  };
  static double mean_of(std::span<const Point> points) {
    double sum = 0;
    for (const Point& point : points) sum += point.value;
    return sum / static_cast<double>(points.size());
  }

  std::vector<Look> looks_;
  std::optional<double> chance_;
};

}  // namespace

Rule rate_too_low_rule() { return std::make_shared<RateTooLow>(); }

}  // namespace torchtap::internal
