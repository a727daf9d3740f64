// A signed, log-scale histogram. All histograms share their bins, so any two merge exactly.
//
//   const tt::Histogram h = tt::make_histogram(gradient);
//   std::cout << h.quantile(0.99) << ", " << h.half_underflow_share() << " lost in half\n";

#ifndef TORCHTAP_RECORDS_HISTOGRAM_H_
#define TORCHTAP_RECORDS_HISTOGRAM_H_

#include <cstdint>
#include <vector>

namespace torchtap {

// Covers the finite values. Each power of two has four equal bins, over the range of a float; a
// double beyond that range falls in the outermost or the innermost bin of its sign.
struct Histogram {
  static constexpr int32_t kMaxIndex = 1020;
  // The low bits of a float, which play no part in choosing its bin.
  static constexpr int kIgnoredBits = 21;

  struct Bin {
    // The edge nearer to zero belongs to the bin.
    double lower() const;
    double upper() const;
    bool operator==(const Bin&) const = default;

    // From -kMaxIndex to kMaxIndex, rising with the values. Bin 0 holds exactly the zeros.
    int32_t index = 0;
    int64_t count = 0;
  };

  int64_t count() const;
  // For `q` from 0 to 1. It lies in the same bin as the true quantile. NaN if there are no values.
  double quantile(double q) const;
  // The exact shares of the values that are too large for float16 (65520 and up), and that are
  // not zero but too small for it (below 2^-25).
  double half_overflow_share() const;
  double half_underflow_share() const;

  void merge(const Histogram& other);
  bool operator==(const Histogram&) const = default;

  std::vector<Bin> bins;  // Those that are not empty, in order.
  int64_t half_overflows = 0;
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_HISTOGRAM_H_
