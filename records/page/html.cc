#include "torchtap/records/page/html.h"

#include <algorithm>
#include <array>

#include <c10/util/Exception.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "torchtap/base/messages.h"
#include "torchtap/base/replace_file.h"
#include "torchtap/records/page/internal/charts.h"

namespace torchtap {
namespace {

using internal::escape;
using internal::Line;

// These bound the size of the page.
constexpr size_t kPointsOnPage = 500000;
constexpr size_t kPointsOnLine = 1440;
constexpr size_t kHistogramModules = 16;
constexpr size_t kMetricCharts = 100;

constexpr std::array kPhases = {Phase::kTrain, Phase::kValidation};

constexpr std::string_view kStyle = R"(<style>
body{font:15px/1.45 system-ui,sans-serif;color:#1c2330;background:#fff;max-width:1280px;margin:24px auto;padding:0 16px}
h1{margin-bottom:0}h2{margin:28px 0 4px;font-size:18px;border-bottom:1px solid #dde1e8}
.note{color:#5b6474;margin:4px 0}.pair{display:grid;grid-template-columns:1fr 1fr;gap:0 12px}
figure{margin:4px 0}figcaption{font-size:13px;color:#5b6474;text-align:center;overflow-wrap:anywhere}
svg{width:100%;fill:none}text{font-size:11px;fill:#5b6474}.x{text-anchor:middle}.y{text-anchor:end}
.g{stroke:#e6e9ef}.c{shape-rendering:crispEdges}.bad{stroke:#d11;stroke-width:2;opacity:.55}
.l{stroke-width:1.3;stroke-linecap:round;stroke-linejoin:round;opacity:.85}.l:hover{stroke:#000;stroke-width:3}
.dot{stroke-width:6;stroke-linecap:round}b.train{color:#2876aa}b.validation{color:#c85a00}
.findings{background:#fff4f2;border-left:4px solid #d11;padding:8px 8px 8px 28px;max-height:16em;overflow:auto}
.settings span{display:inline-block;margin-right:16px;font-size:13px;overflow-wrap:anywhere}code{font-weight:600}
.legend{font-size:12px;max-height:8em;overflow:auto}.legend span{display:inline-block;margin-right:10px;padding-left:4px;border-left:12px solid}
</style>)";

class Page {
 public:
  Page(const Records& records, const PlotOptions& options) : records_(records), options_(options) {
    choose_fields();
    for (const std::string& name : metrics_) {
      for (const Phase phase : kPhases) {
        if (const Series* series = records.find_metric(name, phase)) note_points(*series);
      }
    }
    for (const ModuleRecord& module : records) {
      for (const Series& series : module.series) {
        num_lines_ += std::ranges::count(fields_, series.field) > 0 && note_steps(series) ? 1 : 0;
      }
      for (const HistogramSeries& series : module.histograms) note_steps(series);
    }
  }

  std::string render() const {
    const std::string findings = render_findings();
    const bool only_settings = records_.empty() && metrics_.empty() && !records_.settings().empty();
    TORCH_CHECK(!steps_.empty() || !findings.empty() || only_settings,
                "There is nothing to plot: no ", name_of(options_.phase()),
                " point is recorded in the chosen steps.");
    std::string html =
        absl::StrCat("<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>",
                     escape(options_.title()), "</title>", kStyle, "\n<h1>",
                     escape(options_.title()), "</h1>\n");
    if (steps_.empty()) return html + findings + render_settings() + "</html>\n";
    absl::StrAppendFormat(
        &html,
        "<p class=note>%d modules, %s steps %.0f to %.0f. Red marks steps with NaN or "
        "infinity. Point at a line for its module.</p>\n",
        records_.size(), name_of(options_.phase()), steps_.low, steps_.high);
    absl::StrAppend(&html, findings, render_metrics(), render_settings(), render_legend(),
                    render_heat_maps());
    for (const std::string& field : fields_) html += render_field(field);
    return absl::StrCat(html, render_histograms(), "</html>\n");
  }

 private:
  bool in_range(int64_t step) const {
    return step >= options_.from_step() && step < options_.until_step();
  }

  void choose_fields() {
    const std::vector<std::string> fields = records_.fields();
    const std::vector<std::string> metrics = records_.metric_names();
    for (const std::string& name : options_.fields()) {
      const bool is_field = std::ranges::count(fields, name) > 0;
      const bool is_metric = std::ranges::count(metrics, name) > 0;
      if (is_field) fields_.push_back(name);
      if (is_metric) metrics_.push_back(name);
      if (is_field || is_metric) continue;
      std::vector<std::string> known = fields;
      known.insert(known.end(), metrics.begin(), metrics.end());
      TORCH_CHECK(false, "The field '", name, "' is not recorded. ",
                  internal::nearest_names(name, known));
    }
    if (options_.fields().empty()) fields_ = fields;
    if (metrics_.empty()) metrics_ = metrics;
  }

  void note_points(const auto& series) {
    for (const auto& point : series.points) {
      if (in_range(point.step)) steps_.include(static_cast<double>(point.step));
    }
  }

  bool note_steps(const auto& series) {
    if (series.phase == options_.phase()) note_points(series);
    return series.phase == options_.phase();
  }

  std::vector<Point> points_of(const Series& series) const {
    std::vector<Point> points;
    std::ranges::copy_if(series.points, std::back_inserter(points),
                         [&](const Point& point) { return in_range(point.step); });
    return points;
  }

  std::string draw(const std::string& caption, std::vector<Line> lines, size_t max_points) const {
    for (Line& line : lines) {
      for (Point& point : line.points) {
        if (options_.transform()) point.value = options_.transform()(point.value);
        if (options_.log_scale()) point.value = std::log10(std::abs(point.value));
      }
    }
    return line_chart(caption, std::move(lines), steps_, options_.log_scale(), max_points);
  }

  std::string render_metric(const std::string& name) const {
    std::string caption = name;
    std::vector<Line> lines;
    for (const Phase phase : kPhases) {
      const Series* series = records_.find_metric(name, phase);
      std::vector<Point> points = series == nullptr ? std::vector<Point>() : points_of(*series);
      if (points.empty()) continue;
      absl::StrAppendFormat(&caption, "%s %s %.4g", lines.empty() ? ": last" : ",", name_of(phase),
                            points.back().value);
      const bool dotted = points.size() <= 50;
      lines.emplace_back(std::string(name_of(phase)),
                         phase == Phase::kTrain ? "#2876aa" : "#c85a00", std::move(points), dotted);
    }
    return draw(caption, std::move(lines), kPointsOnLine);
  }

  std::string render_metrics() const {
    if (metrics_.empty()) return "";
    const size_t shown = std::min(metrics_.size(), kMetricCharts);
    std::string html =
        "<h2>Metrics</h2><p class=note><b class=train>Training</b>, and a point for each "
        "<b class=validation>validation</b> pass.";
    if (shown < metrics_.size()) {
      absl::StrAppend(&html, " These are the first ", shown, " of ", metrics_.size(),
                      "; name others as fields.");
    }
    html += "</p><div class=pair>";
    for (size_t i = 0; i < shown; ++i) html += render_metric(metrics_[i]);
    return html + "</div>\n";
  }

  std::string render_settings() const {
    if (records_.settings().empty()) return "";
    std::string html = "<h2>Settings</h2><p class=settings>";
    for (const auto& [key, value] : records_.settings()) {
      absl::StrAppend(&html, "<span>", escape(key), " <code>", escape(value), "</code></span> ");
    }
    return html + "</p>\n";
  }

  std::string colour_of(size_t module) const {
    return internal::colour(static_cast<double>(module) /
                            static_cast<double>(std::max<size_t>(records_.size(), 2) - 1));
  }

  static std::string label_of(const ModuleRecord& module, int32_t output = 0) {
    return absl::StrCat(module.path.empty() ? "(root)" : module.path,
                        output == 0 ? "" : absl::StrCat(" [", output, "]"));
  }

  std::vector<Line> lines_of(const std::string& field, Direction direction) const {
    std::vector<Line> lines;
    for (size_t m = 0; m < records_.size(); ++m) {
      for (const Series& series : records_[m].series) {
        if (series.field != field || series.direction != direction ||
            series.phase != options_.phase())
          continue;
        lines.emplace_back(label_of(records_[m], series.output), colour_of(m), points_of(series));
      }
    }
    return lines;
  }

  static std::string section(const std::string& heading,
                             const std::function<std::string(Direction)>& chart) {
    return absl::StrCat("<h2>", escape(heading), "</h2><div class=pair>",
                        chart(Direction::kForward), chart(Direction::kBackward), "</div>\n");
  }

  std::string render_findings() const {
    std::string items;
    for (const auto* findings : {&records_.findings(), &options_.findings()}) {
      for (const Finding& finding : *findings) {
        if (in_range(finding.step))
          absl::StrAppend(&items, "<li>", escape(finding.message), "</li>");
      }
    }
    return items.empty() ? ""
                         : absl::StrCat("<h2>Findings</h2><ul class=findings>", items, "</ul>\n");
  }

  std::string render_legend() const {
    if (records_.empty()) return "";
    std::string html = "<h2>Layers</h2><p class=legend>";
    for (size_t m = 0; m < records_.size(); ++m) {
      absl::StrAppendFormat(&html, R"(<span style="border-color:%s" title="%s">%s</span>)",
                            colour_of(m), escape(records_[m].type), escape(label_of(records_[m])));
    }
    return html + "</p>\n";
  }

  std::string render_heat_maps() const {
    if (fields_.empty()) return "";
    const std::string field = std::ranges::count(fields_, "std") > 0 ? "std" : fields_[0];
    return section("Layers by step: " + field, [&](Direction direction) {
      return heat_map(std::string(name_of(direction)), lines_of(field, direction), steps_);
    });
  }

  std::string render_field(const std::string& field) const {
    const size_t max_points =
        std::min(kPointsOnLine, kPointsOnPage / std::max<size_t>(num_lines_, 1));
    return section(
        options_.log_scale() ? field + " (magnitude, log scale)" : field, [&](Direction direction) {
          return draw(std::string(name_of(direction)), lines_of(field, direction), max_points);
        });
  }

  // Of the module's first output, or else of its first named tensor.
  std::string render_histogram(const ModuleRecord& module, Direction direction) const {
    const HistogramSeries* chosen = nullptr;
    for (const HistogramSeries& series : module.histograms) {
      if (series.direction != direction || series.phase != options_.phase() || series.output != 0)
        continue;
      if (chosen == nullptr || series.field.empty()) chosen = &series;
    }
    if (chosen == nullptr) return "<figure></figure>";
    std::vector<const HistogramPoint*> points;
    for (const HistogramPoint& point : chosen->points) {
      if (in_range(point.step)) points.push_back(&point);
    }
    return histogram_chart(
        absl::StrCat(label_of(module), " ", chosen->field, " ", name_of(direction)), points,
        steps_);
  }

  std::string render_histograms() const {
    std::vector<const ModuleRecord*> modules;
    for (const ModuleRecord& module : records_) {
      if (!module.histograms.empty()) modules.push_back(&module);
    }
    if (modules.empty()) return "";
    const size_t shown = std::min(modules.size(), kHistogramModules);
    std::string html =
        "<h2>Histograms over time</h2><p class=note>A row for each power of two. Amber holds the "
        "most values.";
    if (shown < modules.size()) {
      absl::StrAppend(&html, " These are ", shown, " of ", modules.size(),
                      " modules, evenly spaced; narrow the selection for others.");
    }
    html += "</p><div class=pair>";
    for (size_t i = 0; i < shown; ++i) {
      const ModuleRecord& module =
          *modules[i * (modules.size() - 1) / std::max<size_t>(shown - 1, 1)];
      absl::StrAppend(&html, render_histogram(module, Direction::kForward),
                      render_histogram(module, Direction::kBackward));
    }
    return html + "</div>\n";
  }

  const Records& records_;
  const PlotOptions& options_;
  std::vector<std::string> fields_, metrics_;
  internal::Range steps_;
  size_t num_lines_ = 0;
};

}  // namespace

std::string to_html(const Records& records, const PlotOptions& options) {
  return Page(records, options).render();
}

void write_html(const std::filesystem::path& path, const Records& records,
                const PlotOptions& options) {
  const std::string html = to_html(records, options);
  internal::replace_file(path, [&](internal::ByteSink write) { write(html); });
}

}  // namespace torchtap
