#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_MEDIAN_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_MEDIAN_H_

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "torchtap/records/records.h"

namespace torchtap::internal {

// The upper one of an even number of values, and 0 of none.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.empty() ? 0 : values[values.size() / 2];
}

// A point that is not finite counts as higher than any other.
inline double median(std::span<const Point> points) {
  std::vector<double> values;
  values.reserve(points.size());
  for (const Point& point : points) values.push_back(point.non_finite ? HUGE_VAL : point.value);
  return median(std::move(values));
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_MEDIAN_H_
