// overfitting: the validation loss has stayed well above its lowest, while the training loss fell.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/median.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"

namespace torchtap::internal {
namespace {

constexpr size_t kPasses = 3;

// The median of the training loss over the batches before a step.
double loss_before(const Series& loss, int64_t step) {
  const auto end = std::max(std::ranges::lower_bound(loss.points, step, {}, &Point::step),
                            loss.points.begin() + 1);
  const std::span<const Point> before(loss.points.begin(), end);
  return median(before.last(std::min<size_t>(before.size(), 9)));
}

class Overfitting final : public HealthRule {
 public:
  void judge(Evidence& evidence) override {
    const Series* training = evidence.metrics.find_metric(Metric::kLoss);
    const Series* validation = evidence.metrics.find_metric(Metric::kLoss, Phase::kValidation);
    if (training == nullptr || validation == nullptr || validation->points.size() <= kPasses ||
        evidence.has_found({"same-batch", "wrong-mode", "overfitting"}))
      return;
    const std::span<const Point> all = validation->points;
    if (std::ranges::any_of(all, &Point::non_finite)) return;
    const Point& best = *std::ranges::min_element(all, {}, &Point::value);
    const double lately = std::ranges::min(all.last(kPasses), {}, &Point::value).value;
    // What the curve does apart from its trend.
    std::vector<double> bends;
    for (size_t i = 2; i < all.size(); ++i)
      bends.push_back(std::abs(all[i].value - (2 * all[i - 1].value) + all[i - 2].value));
    std::ranges::sort(bends);
    const double margin =
        std::max({0.15 * std::abs(best.value), 0.05 * std::abs(evidence.first_loss()),
                  2 * bends[(bends.size() - 1) / 2]});
    const double then = loss_before(*training, best.step);
    const double now = loss_before(*training, all.back().step);
    const auto is_well_below = [now](double loss) { return now < loss - (0.3 * std::abs(loss)); };
    const bool part_ways =
        lately > best.value + margin && is_well_below(then) && is_well_below(best.value);
    if (!part_ways) return;
    evidence.report({"overfitting", evidence.root,
                     absl::StrFormat("has a validation loss that rose from %.3g at step %d to "
                                     "%.3g, while the training loss fell from %.3g to %.3g",
                                     best.value, best.step, all.back().value, then, now),
                     "It is learning the training set by heart. Stop early, or add data, "
                     "augmentation, dropout or weight decay."});
  }
};

}  // namespace

Rule overfitting_rule() { return std::make_shared<Overfitting>(); }

}  // namespace torchtap::internal
