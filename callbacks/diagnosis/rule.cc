#include "torchtap/callbacks/diagnosis/rule.h"

#include <algorithm>
#include <cmath>

namespace torchtap {

double Evidence::first_loss() const {
  const Series* loss = metrics.find_metric(Metric::kLoss);
  return loss == nullptr ? NAN : loss->points.front().value;
}

double Evidence::recent_loss() const {
  const Series* loss = metrics.find_metric(Metric::kLoss);
  if (loss == nullptr) return NAN;
  std::vector<double> latest;
  for (const Point& point :
       std::span(loss->points).last(std::clamp<size_t>(loss->points.size() / 3, 1, 15)))
    latest.push_back(point.non_finite ? HUGE_VAL : point.value);
  std::ranges::sort(latest);
  return latest[latest.size() / 2];
}

bool Evidence::has_settled() const {
  const auto has_moved = [](const ParameterFacts& each) { return each.changes >= 2; };
  return steps >= 59 || (is_last && steps >= 3) ||
         (steps >= 16 && std::ranges::any_of(parameters, has_moved));
}

}  // namespace torchtap
