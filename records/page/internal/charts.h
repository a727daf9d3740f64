// The three kinds of chart on the page.

#ifndef TORCHTAP_RECORDS_PAGE_INTERNAL_CHARTS_H_
#define TORCHTAP_RECORDS_PAGE_INTERNAL_CHARTS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "torchtap/records/page/internal/svg.h"
#include "torchtap/records/records.h"

namespace torchtap::internal {

struct Line {
  std::string label;
  std::string colour;
  std::vector<Point> points;
  bool dotted = false;  // Each point is marked, for a line that has few.
};

// Draws at most `max_points` of each line. With `powers`, the values are logarithms to base 10.
std::string line_chart(const std::string& caption, std::vector<Line> lines, const Range& steps,
                       bool powers, size_t max_points);

// A row for each line, coloured by the logarithm of its magnitude.
std::string heat_map(const std::string& caption, const std::vector<Line>& lines,
                     const Range& steps);

std::string histogram_chart(const std::string& caption,
                            const std::vector<const HistogramPoint*>& points, const Range& steps);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_PAGE_INTERNAL_CHARTS_H_
