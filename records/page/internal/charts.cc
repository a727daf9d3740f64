#include "torchtap/records/page/internal/charts.h"

#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "torchtap/records/store.h"

namespace torchtap::internal {
namespace {

constexpr int kMargin = 64;
constexpr double kBlank = -1;

double position(const Range& steps, int64_t step) {
  return steps.position(static_cast<double>(step));
}

size_t cell_at(double position, size_t cells) {
  return std::min(cells - 1, static_cast<size_t>(position * static_cast<double>(cells)));
}

// A value holds from its step until the next sample, so that sampling leaves no stripes.
template <typename Cell>
void hold(std::vector<Cell>& row, const Cell& blank) {
  for (size_t i = 1; i < row.size(); ++i) {
    if (row[i] == blank) row[i] = row[i - 1];
  }
}

// Moves are relative, which is shorter. A value that is not finite breaks the line.
std::string path_of(const std::vector<Point>& points, const Chart& chart, const Range& steps,
                    const Range& values) {
  std::string path;
  bool drawing = false;
  int x = 0;
  int y = 0;
  for (const Point& point : points) {
    if (!std::isfinite(point.value)) {
      drawing = false;
      continue;
    }
    const int from_x = std::exchange(x, Chart::x(position(steps, point.step)));
    const int from_y = std::exchange(y, chart.y(values.position(point.value)));
    if (!std::exchange(drawing, true)) {
      absl::StrAppendFormat(&path, "M%d %dl0 0", x, y);
    } else if (x != from_x || y != from_y) {
      absl::StrAppendFormat(&path, " %d%s%d", x - from_x, y < from_y ? "" : " ", y - from_y);
    }
  }
  return path;
}

std::string shortened(const std::string& label) {
  constexpr size_t kLongest = 24;
  return label.size() <= kLongest ? label : "..." + label.substr(label.size() - kLongest + 3);
}

}  // namespace

std::string line_chart(const std::string& caption, std::vector<Line> lines, const Range& steps,
                       bool powers, size_t max_points) {
  constexpr int kHeight = 210;
  Range values;
  std::set<int> non_finite;
  for (Line& line : lines) {
    for (const Point& point : line.points) {
      if (std::isfinite(point.value)) values.include(point.value);
      if (point.non_finite) non_finite.insert(Chart::x(position(steps, point.step)));
    }
    if (line.points.size() > max_points) thin(line.points, std::max<size_t>(max_points / 3, 1));
  }
  Chart chart(lines.empty() ? caption + ": not recorded" : caption, kHeight, kMargin,
              step_ticks(steps), ticks(values, powers));
  if (!non_finite.empty()) {
    chart.add(R"(<path class="bad" d=")");
    for (const int x : non_finite) chart.add(absl::StrFormat("M%d -8v%d", x, kHeight + 8));
    chart.add(R"("><title>NaN or infinity</title></path>)");
  }
  for (const Line& line : lines) {
    chart.add(absl::StrFormat(R"(<path class="l" stroke="%s" d="%s"><title>%s</title></path>)",
                              line.colour, path_of(line.points, chart, steps, values),
                              escape(line.label)));
    if (!line.dotted) continue;
    std::string dots;
    for (const Point& point : line.points) dots += path_of({point}, chart, steps, values);
    chart.add(absl::StrFormat(R"(<path class="dot" stroke="%s" d="%s"/>)", line.colour, dots));
  }
  return std::move(chart).finish();
}

std::string heat_map(const std::string& caption, const std::vector<Line>& lines,
                     const Range& steps) {
  if (lines.empty()) return line_chart(caption, {}, steps, false, 0);
  constexpr size_t kMostCells = 24000;
  constexpr size_t kMostLabels = 40;
  const size_t columns = std::clamp<size_t>(kMostCells / lines.size(), 8, 160);
  Range logarithms;
  std::vector<std::vector<double>> cells;
  for (const Line& line : lines) {
    std::vector<double>& row = cells.emplace_back(columns, kBlank);
    for (const Point& point : line.points) {
      double& cell = row[cell_at(position(steps, point.step), columns)];
      cell = std::max(cell, point.non_finite ? INFINITY : std::abs(point.value));
    }
    hold(row, kBlank);
    for (const double cell : row) {
      if (cell > 0 && std::isfinite(cell)) logarithms.include(std::log10(cell));
    }
  }
  for (auto& row : cells) {
    for (double& cell : row)
      cell = cell > 0 && std::isfinite(cell) ? logarithms.position(std::log10(cell)) : cell;
  }
  Ticks labels;
  const auto rows = static_cast<double>(lines.size());
  for (size_t i = 0; i < lines.size(); i += ((lines.size() - 1) / kMostLabels) + 1) {
    labels.emplace_back(1 - ((static_cast<double>(i) + 0.5) / rows), shortened(lines[i].label));
  }
  const std::string scale =
      logarithms.empty()
          ? ""
          : absl::StrFormat(", from %.2g (dark) to %.2g (amber), log scale",
                            std::pow(10, logarithms.low), std::pow(10, logarithms.high));
  Chart chart(caption + scale, static_cast<int>(labels.size()) * 14, 150, step_ticks(steps),
              labels);
  chart.add_cells(cells);
  return std::move(chart).finish();
}

std::string histogram_chart(const std::string& caption,
                            const std::vector<const HistogramPoint*>& points, const Range& steps) {
  constexpr size_t kRows = 41;  // Odd, so that zero has a row of its own.
  constexpr size_t kColumns = 60;
  constexpr int32_t kBinsPerRow = 4;  // A power of two for each row.
  constexpr int32_t kMiddle = kRows / 2;
  int32_t top = kMiddle * kBinsPerRow;
  for (const HistogramPoint* point : points) {
    for (const Histogram::Bin& bin : point->histogram.bins)
      top = std::max(top, std::abs(bin.index));
  }
  top = (top + kBinsPerRow - 1) / kBinsPerRow * kBinsPerRow;

  std::vector<std::vector<double>> columns(kColumns);
  for (const HistogramPoint* point : points) {
    std::vector<double>& column = columns[cell_at(position(steps, point->step), kColumns)];
    column.resize(kRows);
    for (const auto& [index, count] : point->histogram.bins) {
      const int32_t depth = std::min((top - std::abs(index)) / kBinsPerRow, kMiddle - 1);
      const int32_t row = index > 0 ? depth : (2 * kMiddle) - depth;
      column[index == 0 ? kMiddle : row] += static_cast<double>(count);
    }
  }
  hold(columns, {});
  std::vector<std::vector<double>> cells(kRows, std::vector<double>(kColumns, kBlank));
  for (size_t c = 0; c < kColumns; ++c) {
    for (size_t r = 0; r < columns[c].size(); ++r) {
      if (columns[c][r] > 0) cells[r][c] = std::sqrt(columns[c][r] / std::ranges::max(columns[c]));
    }
  }
  Ticks labels = {{0.5, "0"}};
  for (const int32_t depth : {0, 7, 14}) {
    const double edge = Histogram::Bin{top - (depth * kBinsPerRow)}.upper();
    labels.emplace_back(1 - (depth / double{kRows}), absl::StrFormat("%.2g", edge));
    labels.emplace_back(depth / double{kRows}, absl::StrFormat("%.2g", -edge));
  }
  Chart chart(caption, 164, kMargin, step_ticks(steps), labels);
  chart.add_cells(cells);
  return std::move(chart).finish();
}

}  // namespace torchtap::internal
