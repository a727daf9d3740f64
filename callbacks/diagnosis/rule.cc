#include "torchtap/callbacks/diagnosis/rule.h"

#include <algorithm>
#include <cmath>

#include "torchtap/callbacks/diagnosis/median.h"

namespace torchtap {

double Evidence::first_loss() const {
  const Series* loss = metrics.find_metric(Metric::kLoss);
  return loss == nullptr ? NAN : loss->points.front().value;
}

double Evidence::recent_loss() const {
  const Series* loss = metrics.find_metric(Metric::kLoss);
  if (loss == nullptr) return NAN;
  const std::span<const Point> all = loss->points;
  return internal::median(all.last(std::clamp<size_t>(all.size() / 3, 1, 15)));
}

bool Evidence::has_settled() const {
  const auto has_moved = [](const ParameterFacts& each) { return each.changes >= 2; };
  return steps >= 59 || (is_last && steps >= 3) ||
         (steps >= 16 && std::ranges::any_of(parameters, has_moved));
}

}  // namespace torchtap
