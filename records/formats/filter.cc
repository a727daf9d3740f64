#include "torchtap/records/formats/filter.h"

#include <algorithm>

#include <c10/util/Exception.h>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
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

ValueStream::ValueStream(RecordReader& reader, const std::string& sheet, const LoadOptions& steps)
    : reader_(reader), steps_(steps), with_metrics_(sheet.empty()) {
  if (!sheet.empty() && !reader.tree().nodes.empty())
    selected_ = Sheet(sheet).matcher(reader.tree());
}

std::optional<int64_t> ValueStream::advance(absl::FunctionRef<void(const StreamedValue&)> visit) {
  while (const std::optional<RecordReader::Entry> entry = reader_.next_entry()) {
    const int64_t step = std::visit([](const auto& record) { return record.step; }, *entry);
    if (!steps_.contains(step)) continue;
    if (const auto* record = std::get_if<StepRecord>(&*entry)) {
      for_each_value(*record, [&](const Source& source, const std::string& field, double number) {
        if (!selected_ || selected_(source.node, source.op))
          visit({step, record->phase, &source, field, number});
      });
    } else if (with_metrics_) {
      const auto& run = std::get<MetricRecord>(*entry);
      for (const Metric& metric : run.metrics)
        visit({step, run.phase, nullptr, metric.name, metric.value});
    }
    return step;
  }
  return std::nullopt;
}

}  // namespace internal
}  // namespace torchtap
