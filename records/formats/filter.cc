#include "torchtap/records/formats/filter.h"

#include <algorithm>
#include <utility>

#include <c10/util/Exception.h>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "torchtap/base/messages.h"
#include "torchtap/records/values.h"
#include "torchtap/tree/sheet.h"

namespace torchtap {

LoadOptions parse_steps(std::string_view text) {
  LoadOptions steps;
  const auto number = [&](std::string_view part, int64_t otherwise) {
    int64_t value = otherwise;
    TORCH_CHECK(
        absl::StripAsciiWhitespace(part).empty() || (absl::SimpleAtoi(part, &value) && value >= 0),
        "--steps is '", text, "'. Write it as FROM:UNTIL, such as 100:200, 100: or :200.");
    return value;
  };
  const std::vector<std::string_view> parts = absl::StrSplit(text, absl::MaxSplits(':', 1));
  steps.from_step(number(parts[0], 0));
  if (parts.size() == 2) {
    steps.until_step(number(parts[1], steps.until_step()));
  } else if (!absl::StripAsciiWhitespace(text).empty()) {
    steps.until_step(std::min(steps.from_step(), steps.until_step() - 1) + 1);
  }
  TORCH_CHECK(steps.from_step() < steps.until_step(), "--steps is '", text,
              "', which holds no step.");
  return steps;
}

namespace internal {

bool is_selected(const Finding& finding, const ModuleTree& tree, const std::string& sheet) {
  if (sheet.empty()) return true;
  const auto matches = Sheet(sheet).matcher(tree);
  for (size_t node = 0; node < tree.nodes.size(); ++node) {
    const std::string path = tree.path(node);
    const bool is_operator = finding.path.starts_with(path + "::");
    if (finding.path != path && !is_operator) continue;
    if (matches(node, "") || (is_operator && matches(node, finding.path.substr(path.size() + 2))))
      return true;
  }
  return false;
}

ValueStream::ValueStream(RecordReader& reader, ValueFilter filter)
    : reader_(reader), filter_(std::move(filter)) {
  if (!filter_.sheet.empty() && !reader.tree().nodes.empty())
    selected_ = Sheet(filter_.sheet).matcher(reader.tree());
}

bool ValueStream::wants(const std::string& field, Phase phase) {
  if (!filter_.fields.empty()) {
    seen_.insert(field);
    if (std::ranges::count(filter_.fields, field) == 0) return false;
  }
  return filter_.phase.value_or(phase) == phase;
}

std::optional<int64_t> ValueStream::advance(absl::FunctionRef<void(const StreamedValue&)> visit) {
  while (const std::optional<RecordReader::Entry> entry = reader_.next_entry()) {
    const int64_t step = std::visit([](const auto& record) { return record.step; }, *entry);
    if (!filter_.steps.contains(step)) continue;
    if (const auto* record = std::get_if<StepRecord>(&*entry)) {
      for_each_value(*record, [&](const Source& source, const std::string& field, double number) {
        if ((!selected_ || selected_(source.node, source.op)) && wants(field, record->phase))
          visit({step, record->phase, &source, field, number});
      });
      for (const Finding& finding : record->findings) {
        if (is_selected(finding, reader_.tree(), filter_.sheet)) findings_.push_back(finding);
      }
    } else if (filter_.sheet.empty() || !filter_.fields.empty()) {
      const auto& run = std::get<MetricRecord>(*entry);
      for (const Metric& metric : run.metrics) {
        if (wants(metric.name, run.phase))
          visit({step, run.phase, nullptr, metric.name, metric.value});
      }
    }
    return step;
  }
  for (const std::string& field : filter_.fields) {
    TORCH_CHECK(seen_.contains(field), "The field '", field, "' is not recorded. ",
                nearest_names(field, {seen_.begin(), seen_.end()}));
  }
  return std::nullopt;
}

}  // namespace internal
}  // namespace torchtap
