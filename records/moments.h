#ifndef TORCHTAP_RECORDS_MOMENTS_H_
#define TORCHTAP_RECORDS_MOMENTS_H_

#include <algorithm>
#include <cstdint>
#include <limits>

#include "torchtap/records/tensor_stats.h"

namespace torchtap::internal {

// A summary in the form that merges without loss. `long double` holds the square of any double.
struct Moments {
  // The update of Chan, Golub and LeVeque.
  void merge(const Moments& other) {
    zeros += other.zeros;
    nans += other.nans;
    infs += other.infs;
    if (other.finite == 0) return;
    const long double weight = static_cast<long double>(other.finite) / (finite + other.finite);
    const long double delta = other.mean - mean;
    squared_deviations += other.squared_deviations + (delta * delta * finite * weight);
    mean += delta * weight;
    finite += other.finite;
    min = std::min(min, other.min);
    max = std::max(max, other.max);
  }

  int64_t finite = 0, zeros = 0, nans = 0, infs = 0;
  long double mean = 0, squared_deviations = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
};

TensorStats to_stats(const Moments& m);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_MOMENTS_H_
