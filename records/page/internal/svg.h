// A chart's frame, axes and colours, in SVG.

#ifndef TORCHTAP_RECORDS_PAGE_INTERNAL_SVG_H_
#define TORCHTAP_RECORDS_PAGE_INTERNAL_SVG_H_

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace torchtap::internal {

std::string escape(std::string_view text);

// From dark blue at 0, through green, to amber at 1.
std::string colour(double position);

struct Range {
  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  bool empty() const { return !(low <= high); }
  // From 0 at `low` to 1 at `high`. Halved first, so that the widest range does not overflow.
  double position(double value) const {
    return low < high ? std::clamp(((value / 2) - (low / 2)) / ((high / 2) - (low / 2)), 0.0, 1.0)
                      : 0.5;
  }

  double low = HUGE_VAL, high = -HUGE_VAL;
};

// A label at a position from 0 to 1 along an axis.
using Ticks = std::vector<std::pair<double, std::string>>;

// Round numbers. With `powers`, the range holds logarithms to base 10.
Ticks ticks(const Range& range, bool powers = false);
Ticks step_ticks(const Range& steps);

class Chart {
 public:
  static constexpr int kWidth = 480;  // Of the plot, without its margins.

  Chart(std::string_view caption, int height, int left_margin, const Ticks& x, const Ticks& y);

  static int x(double position) { return static_cast<int>(std::lround(position * kWidth)); }
  int y(double position) const { return static_cast<int>(std::lround((1 - position) * height_)); }

  void add(std::string_view markup) { text_ += markup; }
  // `cells[row][column]` is a position on the colour scale. Row 0 is at the top. A negative cell
  // is left blank, and an infinite one is red.
  void add_cells(const std::vector<std::vector<double>>& cells);

  std::string finish() &&;

 private:
  int height_;
  std::string text_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_PAGE_INTERNAL_SVG_H_
