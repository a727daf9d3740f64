#include "torchtap/records/table.h"

#include <algorithm>
#include <map>
#include <ostream>
#include <ranges>
#include <utility>

#include <c10/util/Exception.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "torchtap/base/messages.h"

namespace torchtap {
namespace internal {
namespace {

using Strings = std::vector<std::string>;
constexpr size_t kFirstValue = 3;

// Null if there is none.
const Point* latest_in(const Series* series, Steps steps) {
  if (series == nullptr) return nullptr;
  for (const Point& point : series->points | std::views::reverse) {
    if (point.step >= steps.from && point.step < steps.until) return &point;
  }
  return nullptr;
}

struct Cell {
  std::string name;
  Direction direction;
  Point latest;
};
using Row = std::vector<Cell>;

void fill(Strings& cells, const Row& row, const Strings& columns) {
  int64_t step = INT64_MIN;
  for (const Cell& cell : row) step = std::max(step, cell.latest.step);
  for (const auto& [name, direction, latest] : row) {
    cells[2] = absl::StrCat(step);
    std::string value = absl::StrFormat("%.3g", latest.value);
    if (latest.step != step) absl::StrAppend(&value, "@", latest.step);
    const size_t column = std::ranges::find(columns, name) - columns.begin();
    const bool is_bad_count = (name == "nans" || name == "infs") && latest.value > 0;
    if (column < columns.size()) {
      cells[kFirstValue + (direction == Direction::kForward ? 0 : columns.size()) + column] = value;
    } else if (is_bad_count || std::ranges::count(TensorStats::kFields, name) == 0) {
      absl::StrAppend(&cells.back(), cells.back().empty() ? "" : ", ", name_of(direction), " ",
                      name, " ", value);
    }
  }
}

// By tensor and output.
std::map<std::pair<std::string, int32_t>, Row> rows_of(const ModuleRecord& module,
                                                       const Strings& fields, Phase phase,
                                                       Steps steps) {
  std::map<std::pair<std::string, int32_t>, Row> rows;
  for (const Series& series : module.series) {
    const Point* latest = latest_in(&series, steps);
    if (series.phase != phase || latest == nullptr) continue;
    if (fields.empty()) {
      const size_t name_start = series.field.rfind('/') + 1;  // npos + 1 is 0.
      rows[{series.field.substr(0, std::max<size_t>(name_start, 1) - 1), series.output}]
          .emplace_back(series.field.substr(name_start), series.direction, *latest);
    } else if (std::ranges::count(fields, series.field) > 0) {
      rows[{"", series.output}].emplace_back(series.field, series.direction, *latest);
    }
  }
  if (rows.empty() && fields.empty()) rows.try_emplace({"", 0});
  return rows;
}

}  // namespace

Fields find_fields(const Records& records, const Strings& names) {
  Fields found;
  Strings fields = records.fields();
  const Strings metrics = records.metric_names();
  for (const std::string& name : names) {
    const bool is_field = std::ranges::count(fields, name) > 0;
    const bool is_metric = std::ranges::count(metrics, name) > 0;
    if (is_field && std::ranges::count(found.of_modules, name) == 0)
      found.of_modules.push_back(name);
    if (is_metric && std::ranges::count(found.metrics, name) == 0) found.metrics.push_back(name);
    if (is_field || is_metric) continue;
    fields.insert(fields.end(), metrics.begin(), metrics.end());
    TORCH_CHECK(false, "The field '", name, "' is not recorded. ", nearest_names(name, fields));
  }
  return found;
}

TextTable module_table(const Records& records, const Strings& fields, Phase phase, Steps steps) {
  const Strings columns = fields.empty() ? Strings{"mean", "std", "min", "max"} : fields;
  TextTable table = {.rows = {{"path", "type", "step"}},
                     .first_number = 2,
                     .end_number = kFirstValue + (2 * columns.size())};
  for (const char* direction : {"fwd ", "bwd "}) {
    for (const std::string& column : columns) table.rows[0].push_back(direction + column);
  }
  table.rows[0].emplace_back();
  for (const ModuleRecord& module : records) {
    for (const auto& [key, row] : rows_of(module, fields, phase, steps)) {
      const auto& [tensor, output] = key;
      Strings& cells = table.rows.emplace_back(table.end_number, "-");
      cells[0] =
          absl::StrCat(module.path.empty() ? "(root)" : module.path, tensor.empty() ? "" : ".",
                       tensor, output == 0 ? "" : absl::StrCat(" [", output, "]"));
      cells[1] = module.type;
      cells.emplace_back();
      fill(cells, row, columns);
    }
  }
  return table;
}

TextTable metric_table(const Records& records, const Strings& names, Steps steps) {
  TextTable table = {.rows = {{"metric", "step", "train", "step", "validation"}},
                     .first_number = 1,
                     .end_number = 5};
  for (const std::string& name : names) {
    Strings& row = table.rows.emplace_back(1, name);
    for (const Phase phase : {Phase::kTrain, Phase::kValidation}) {
      const Point* latest = latest_in(records.find_metric(name, phase), steps);
      row.push_back(latest ? absl::StrCat(latest->step) : "-");
      row.push_back(latest ? absl::StrFormat("%.4g", latest->value) : "-");
    }
  }
  return table;
}

void print_tables(std::ostream& stream, const Records& records, const Strings& names, Phase phase) {
  const Fields shown =
      names.empty() ? Fields{{}, records.metric_names()} : find_fields(records, names);
  if (!shown.metrics.empty()) stream << metric_table(records, shown.metrics) << "\n";
  if (names.empty() && !records.settings().empty()) {
    const std::string text = absl::StrJoin(records.settings(), ", ", absl::PairFormatter("="));
    stream << "Settings: " << printable(text) << "\n\n";
  }
  if (names.empty() ? !records.empty() || shown.metrics.empty() : !shown.of_modules.empty())
    stream << module_table(records, shown.of_modules, phase);
  for (const Finding& finding : records.findings()) stream << printable(finding.message) << "\n";
}

}  // namespace internal

std::ostream& operator<<(std::ostream& stream, const Records& records) {
  internal::print_tables(stream, records, {}, Phase::kTrain);
  return stream;
}

}  // namespace torchtap
