#include "torchtap/records/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include <c10/util/Exception.h>

namespace torchtap {
namespace {

// The inner edge of positive bin `slot + 1`.
double edge(int32_t slot) {
  return slot >= Histogram::kMaxIndex ? 0x1p128
                                      : std::bit_cast<float>(slot << Histogram::kIgnoredBits);
}

double share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

double Histogram::Bin::lower() const {
  if (index == 0) return 0;
  return index > 0 ? edge(index - 1) : -edge(-index);
}

double Histogram::Bin::upper() const { return 0 - Bin{-index}.lower(); }

int64_t Histogram::count() const {
  int64_t total = 0;
  for (const Bin& bin : bins) total += bin.count;
  return total;
}

double Histogram::quantile(double q) const {
  TORCH_CHECK(q >= 0 && q <= 1, "A quantile must be from 0 to 1, not ", q, ".");
  double rank = q * static_cast<double>(count());
  for (const Bin& bin : bins) {
    const auto size = static_cast<double>(bin.count);
    if (rank <= size) return std::lerp(bin.lower(), bin.upper(), rank / size);
    rank -= size;
  }
  return std::numeric_limits<double>::quiet_NaN();
}

double Histogram::half_overflow_share() const { return share(half_overflows, count()); }

double Histogram::half_underflow_share() const {
  int64_t lost = 0;
  for (const Bin& bin : bins) {
    if (bin.index != 0 && edge(std::abs(bin.index)) <= 0x1p-25) lost += bin.count;
  }
  return share(lost, count());
}

void Histogram::merge(const Histogram& other) {
  std::vector<Bin> all(bins.size() + other.bins.size());
  std::ranges::merge(bins, other.bins, all.begin(), {}, &Bin::index, &Bin::index);
  half_overflows += other.half_overflows;
  bins.clear();
  for (const Bin& bin : all) {
    if (bins.empty() || bins.back().index != bin.index) bins.push_back({bin.index, 0});
    bins.back().count += bin.count;
  }
}

}  // namespace torchtap
