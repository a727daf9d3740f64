#include "torchtap/records/page/internal/svg.h"

#include <array>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace torchtap::internal {
namespace {

// About five multiples of 1, 2 or 5 times a power of ten.
std::vector<double> round_numbers(const Range& range, double least_gap) {
  if (range.empty()) return {};
  const double rough = (range.high / 5) - (range.low / 5);
  if (!(rough > 1e-12 * std::abs(range.low)) || rough < 1e-300) return {range.low};
  const double unit = std::pow(10, std::floor(std::log10(rough)));
  double gap = 10 * unit;
  for (const double factor : {5, 2, 1}) gap = rough <= 1.4 * factor * unit ? factor * unit : gap;
  gap = std::max(gap, least_gap);
  std::vector<double> numbers;
  const double first = std::ceil(range.low / gap);
  for (int i = 0; (first + i) * gap <= range.high; ++i) numbers.push_back((first + i) * gap);
  return numbers;
}

}  // namespace

std::string escape(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string colour(double position) {
  constexpr std::array<std::array<double, 3>, 4> kStops = {
      {{48, 34, 110}, {40, 118, 170}, {52, 170, 112}, {236, 184, 28}}};
  const double scaled = std::clamp(position, 0.0, 1.0) * (kStops.size() - 1);
  const size_t stop = std::min(static_cast<size_t>(scaled), kStops.size() - 2);
  const auto channel = [&](size_t c) {
    return std::lround(
        std::lerp(kStops[stop][c], kStops[stop + 1][c], scaled - static_cast<double>(stop)));
  };
  return absl::StrFormat("#%02x%02x%02x", channel(0), channel(1), channel(2));
}

Ticks ticks(const Range& range, bool powers) {
  Ticks result;
  for (const double n : round_numbers(range, powers && range.high - range.low > 2 ? 1 : 0)) {
    result.emplace_back(range.position(n), powers ? absl::StrFormat("%.3g", std::pow(10, n))
                                                  : absl::StrFormat("%.6g", n));
  }
  return result;
}

Ticks step_ticks(const Range& steps) {
  Ticks result;
  for (const double n : round_numbers(steps, 1)) {
    result.emplace_back(steps.position(n), absl::StrFormat("%.0f", n));
  }
  return result;
}

Chart::Chart(std::string_view caption, int height, int left_margin, const Ticks& x, const Ticks& y)
    : height_(height) {
  text_ = absl::StrFormat(R"(<figure><figcaption>%s</figcaption><svg viewBox="%d -10 %d %d">)",
                          escape(caption), -left_margin, kWidth + left_margin + 56, height + 32);
  for (const auto& [position, label] : x) {
    absl::StrAppendFormat(
        &text_, R"(<path class="g" d="M%d 0v%d"/><text class="x" x="%d" y="%d">%s</text>)",
        Chart::x(position), height + 3, Chart::x(position), height + 16, escape(label));
  }
  for (const auto& [position, label] : y) {
    absl::StrAppendFormat(
        &text_, R"(<path class="g" d="M-3 %dh%d"/><text class="y" x="-6" y="%d">%s</text>)",
        this->y(position), kWidth + 3, this->y(position) + 4, escape(label));
  }
  absl::StrAppendFormat(&text_, R"(<text x="%d" y="%d">step</text>)", kWidth + 28, height + 16);
}

// One path for each shade, with a stroke for each run of equal cells, is the shortest form.
void Chart::add_cells(const std::vector<std::vector<double>>& cells) {
  constexpr int kShades = 24;
  const auto shade = [](double cell) {
    if (std::isinf(cell)) return kShades + 1;
    return cell >= 0 ? static_cast<int>(std::lround(cell * kShades)) : -1;
  };
  std::map<int, std::string> paths;
  for (size_t row = 0; row < cells.size(); ++row) {
    for (size_t start = 0, end = 0; start < cells[row].size(); start = end) {
      const int current = shade(cells[row][start]);
      while (end < cells[row].size() && shade(cells[row][end]) == current) ++end;
      if (current >= 0)
        absl::StrAppendFormat(&paths[current], "M%d %dh%d", start, row, end - start);
    }
  }
  if (paths.empty()) return;
  absl::StrAppendFormat(&text_, R"svg(<g class="c" transform="scale(%g %g) translate(0 .5)">)svg",
                        kWidth / static_cast<double>(cells[0].size()),
                        height_ / static_cast<double>(cells.size()));
  for (const auto& [level, path] : paths) {
    absl::StrAppendFormat(&text_, R"(<path stroke="%s" d="%s"/>)",
                          level > kShades ? "#d11" : colour(level / double{kShades}), path);
  }
  text_ += "</g>";
}

std::string Chart::finish() && { return std::move(text_) + "</svg></figure>\n"; }

}  // namespace torchtap::internal
