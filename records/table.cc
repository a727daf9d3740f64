// Prints Records as a table.

#include <algorithm>
#include <array>
#include <map>
#include <ostream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "torchtap/base/text_table.h"
#include "torchtap/records/records.h"

namespace torchtap {
namespace {

constexpr std::array<std::string_view, 4> kShown = {"mean", "std", "min", "max"};
constexpr size_t kFirstValue = 3;
constexpr size_t kNotes = kFirstValue + (2 * kShown.size());

// One row for each output and each named tensor of the module.
void add_rows(const ModuleRecord& module, internal::TextTable& table) {
  std::map<std::pair<std::string, int32_t>, std::vector<std::string>> rows;
  const auto row_for = [&](const std::string& tensor, int32_t output) -> auto& {
    std::vector<std::string>& row = rows[{tensor, output}];
    if (row.empty()) {
      row.assign(kNotes + 1, "-");
      row[0] = absl::StrCat(module.path.empty() ? "(root)" : module.path, tensor.empty() ? "" : ".",
                            tensor, output == 0 ? "" : absl::StrCat(" [", output, "]"));
      row[1] = module.type;
      row[kNotes] = "";
    }
    return row;
  };
  for (const Series& series : module.series) {
    if (series.phase != Phase::kTrain || series.points.empty()) continue;
    const size_t name_start = series.field.rfind('/') + 1;  // npos + 1 is 0.
    const std::string name = series.field.substr(name_start);
    auto& row = row_for(series.field.substr(0, std::max<size_t>(name_start, 1) - 1), series.output);
    const Point& latest = series.points.back();
    row[2] = absl::StrCat(latest.step);
    const std::string value = absl::StrFormat("%.3g", latest.value);
    const size_t column = std::ranges::find(kShown, name) - kShown.begin();
    const bool is_bad_count = (name == "nans" || name == "infs") && latest.value > 0;
    if (column < kShown.size()) {
      row[kFirstValue + (series.direction == Direction::kForward ? 0 : kShown.size()) + column] =
          value;
    } else if (is_bad_count || std::ranges::count(TensorStats::kFields, name) == 0) {
      absl::StrAppend(&row[kNotes], row[kNotes].empty() ? "" : ", ", name_of(series.direction), " ",
                      name, " ", value);
    }
  }
  if (rows.empty()) row_for("", 0);
  for (auto& [key, row] : rows) table.rows.push_back(std::move(row));
}

internal::TextTable metric_table(const Records& records) {
  internal::TextTable table = {.rows = {{"metric", "step", "train", "step", "validation"}},
                               .first_number = 1,
                               .end_number = 5};
  for (const std::string& name : records.metric_names()) {
    std::vector<std::string>& row = table.rows.emplace_back(1, name);
    for (const Phase phase : {Phase::kTrain, Phase::kValidation}) {
      const Series* series = records.find_metric(name, phase);
      row.push_back(series ? absl::StrCat(series->points.back().step) : "-");
      row.push_back(series ? absl::StrFormat("%.4g", series->points.back().value) : "-");
    }
  }
  return table;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Records& records) {
  const internal::TextTable metrics = metric_table(records);
  if (metrics.rows.size() > 1) stream << metrics << "\n";
  if (!records.settings().empty()) {
    const std::string text = absl::StrJoin(records.settings(), ", ", absl::PairFormatter("="));
    stream << "Settings: " << internal::printable(text) << "\n\n";
  }
  internal::TextTable table = {
      .rows = {{"path", "type", "step", "fwd mean", "fwd std", "fwd min", "fwd max", "bwd mean",
                "bwd std", "bwd min", "bwd max", ""}},
      .first_number = 2,
      .end_number = kNotes};
  for (const ModuleRecord& module : records) add_rows(module, table);
  if (!records.empty() || metrics.rows.size() == 1) stream << table;
  for (const Finding& finding : records.findings()) {
    stream << internal::printable(finding.message) << "\n";
  }
  return stream;
}

}  // namespace torchtap
