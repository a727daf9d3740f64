#include "torchtap/tools/report_formats.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <ostream>
#include <tuple>
#include <vector>

#include <c10/util/Exception.h>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "torchtap/records/values.h"
#include "torchtap/tree/sheet.h"

namespace torchtap {
namespace {

std::vector<bool> selected_nodes(const ModuleTree& tree, const std::string& sheet) {
  return sheet.empty() || tree.nodes.empty() ? std::vector<bool>(tree.nodes.size(), true)
                                             : Sheet(sheet).match_modules(tree);
}

std::optional<StepRecord> next_in(RecordReader& reader, const LoadOptions& steps) {
  std::optional<StepRecord> record = reader.next();
  while (record && !steps.contains(record->step)) record = reader.next();
  return record;
}

// A spreadsheet would read "1.10" as a number and "=A1" as a formula, even in quotes. An
// apostrophe in front keeps them text.
std::string text_cell(const std::string& text) {
  const std::string lower = absl::AsciiStrToLower(text);
  const bool is_plain = text.empty() || ((absl::ascii_isalpha(text[0]) || text[0] == '_') &&
                                         lower != "true" && lower != "false");
  return (is_plain ? "\"" : "\"'") + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + "\"";
}

struct Value {
  // The path, phase, direction, output, call and field. Two runs may number their nodes apart.
  std::tuple<std::string, Phase, Direction, int32_t, int32_t, std::string> key;
  double number;
};

// One run's values, a step at a time. Several recorders may each have written a part of a step.
class Steps {
 public:
  Steps(RecordReader& reader, const std::string& sheet, const LoadOptions& range)
      : reader_(reader),
        range_(range),
        selected_(selected_nodes(reader.tree(), sheet)),
        ahead_(next_in(reader, range)) {}

  std::optional<int64_t> step() const {
    return ahead_ ? std::optional(ahead_->step) : std::nullopt;
  }

  std::vector<Value> take() {
    std::vector<Value> values;
    for (const auto current = step(); ahead_ && step() == current;
         ahead_ = next_in(reader_, range_)) {
      internal::for_each_value(
          *ahead_, [&](const Source& s, const std::string& field, double number) {
            // Times never repeat.
            if (!selected_[s.node] || field == "seconds") return;
            values.push_back(
                {{reader_.tree().path(s.node), ahead_->phase, s.direction, s.output, s.call, field},
                 number});
          });
    }
    return values;
  }

 private:
  RecordReader& reader_;
  const LoadOptions& range_;
  std::vector<bool> selected_;
  std::optional<StepRecord> ahead_;
};

bool agree(double a, double b, double tolerance) {
  if (!std::isfinite(a) || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= tolerance * std::max(std::abs(a), std::abs(b));
}

}  // namespace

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

void write_csv(RecordReader& reader, const std::string& sheet, const LoadOptions& steps,
               std::ostream& out) {
  const ModuleTree& tree = reader.tree();
  const std::vector<bool> selected = selected_nodes(tree, sheet);
  out << "step,phase,path,type,direction,output,call,field,value\n";
  while (const std::optional<StepRecord> record = next_in(reader, steps)) {
    internal::for_each_value(*record, [&](const Source& s, const std::string& field, double value) {
      if (!selected[s.node]) return;
      out << absl::StreamFormat("%d,%s,%s,%s,%s,%d,%d,%s,%s\n", record->step,
                                name_of(record->phase), text_cell(tree.path(s.node)),
                                text_cell(tree.nodes[s.node].type), name_of(s.direction), s.output,
                                s.call, text_cell(field),
                                std::isnan(value) ? "nan" : absl::StrFormat("%.17g", value));
    });
  }
}

std::optional<std::string> first_divergence(RecordReader& a, RecordReader& b,
                                            const std::string& sheet, const LoadOptions& steps,
                                            double tolerance) {
  Steps left(a, sheet, steps);
  Steps right(b, sheet, steps);
  bool compared = false;
  while (left.step() && right.step()) {
    const int64_t step = left.step().value_or(0);
    if (left.step() != right.step()) {
      (left.step() < right.step() ? left : right).take();
      continue;
    }
    std::map<decltype(Value::key), std::deque<double>> theirs;
    for (const auto& [key, number] : right.take()) theirs[key].push_back(number);
    for (const auto& [key, number] : left.take()) {
      std::deque<double>& others = theirs[key];
      if (others.empty()) continue;
      compared = true;
      if (const auto& [path, phase, direction, output, call, field] = key;
          !agree(number, others.front(), tolerance)) {
        return absl::StrFormat(
            "The runs first diverge at %s step %d, in '%s': its %s %s is %.9g against %.9g.",
            name_of(phase), step, path, name_of(direction), field, number, others.front());
      }
      others.pop_front();
    }
  }
  TORCH_CHECK(compared,
              "The runs have no step, module and field in common, so nothing was compared.");
  return std::nullopt;
}

}  // namespace torchtap
