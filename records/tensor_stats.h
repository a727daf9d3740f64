// Every scalar statistic of a tensor. "stats/summarize.h" takes them.
//
//   const tt::TensorStats stats = tt::summarize(tensor);
//   std::cout << stats.mean << " +- " << stats.std << ", " << stats.nans << " NaNs\n";

#ifndef TORCHTAP_RECORDS_TENSOR_STATS_H_
#define TORCHTAP_RECORDS_TENSOR_STATS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>

namespace torchtap {

struct TensorStats {
  static constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();
  static constexpr std::array<std::string_view, 9> kFields = {"mean",  "std",  "min",  "max",  "l2",
                                                              "zeros", "nans", "infs", "count"};

  int64_t count = 0;  // All elements.
  // These five cover the finite values. Without any, `l2` is 0 and the others are NaN. `std` is
  // unbiased, and NaN for a single value.
  double mean = kUndefined;
  double std = kUndefined;
  double min = kUndefined;
  double max = kUndefined;
  double l2 = 0;
  int64_t zeros = 0;
  int64_t nans = 0;
  int64_t infs = 0;

  int64_t finite() const { return count - nans - infs; }
  bool all_finite() const { return nans == 0 && infs == 0; }
  // In the order of kFields.
  std::array<double, kFields.size()> values() const;

  // Becomes the summary of both sets of values together.
  void merge(const TensorStats& other);
  // Becomes the summary of the values divided by `divisor`, which must be positive.
  void divide(double divisor);
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_TENSOR_STATS_H_
