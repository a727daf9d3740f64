#include "torchtap/records/compare.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include <c10/util/Exception.h>

#include "absl/strings/str_format.h"
#include "torchtap/tree/operator_path.h"

namespace torchtap {
namespace {

using internal::StreamedValue;

// How many steps after its own a metric may stand in a file: more than a run ever holds one back.
constexpr int64_t kMetricDelay = 1024;

bool agree(double a, double b, double tolerance) {
  if (!std::isfinite(a) || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= tolerance * std::max(std::abs(a), std::abs(b));
}

// The step comes first, so that old values can be dropped. Two runs may number their nodes apart.
using Key = std::tuple<int64_t, Phase, std::string, Direction, int32_t, int32_t, std::string>;

struct Run {
  RecordReader& reader;
  internal::ValueStream values;
  int64_t step = -1;
  bool ended = false;
  // Values whose partner in the other run has not been read yet.
  std::multimap<Key, double> of_modules = {}, of_metrics = {};
};

Finding describe(const Key& key, bool is_metric, double a, double b) {
  const auto& [step, phase, path, direction, output, call, field] = key;
  const std::string what =
      is_metric ? absl::StrFormat("the metric '%s': it", field)
                : absl::StrFormat("'%s': its %s %s", path, name_of(direction), field);
  return {"diverged", path, direction, step,
          absl::StrFormat("The runs first diverge at %s step %d, in %s is %.9g against %.9g.",
                          name_of(phase), step, what, a, b)};
}

void drop_before(std::multimap<Key, double>& values, int64_t step) {
  while (!values.empty() && std::get<0>(values.begin()->first) < step) values.erase(values.begin());
}

}  // namespace

std::optional<std::string> first_divergence(RecordReader& a, RecordReader& b,
                                            const std::string& sheet, const LoadOptions& steps,
                                            double tolerance) {
  return verdict(internal::compare(a, b, {sheet, steps}, tolerance));
}

std::optional<std::string> internal::verdict(const Comparison& comparison) {
  TORCH_CHECK(comparison.has_compared,
              "The runs have no step, module and field in common, so nothing was compared.");
  return comparison.divergence ? std::optional(comparison.divergence->message) : std::nullopt;
}

internal::Comparison internal::compare(RecordReader& a, RecordReader& b, const ValueFilter& filter,
                                       double tolerance) {
  Run left = {a, {a, filter}};
  Run right = {b, {b, filter}};
  bool compared = false;
  std::optional<Finding> divergence;
  std::string chart;
  while (!divergence && !(left.ended && right.ended)) {
    const bool is_left = !left.ended && (right.ended || left.step <= right.step);
    Run& run = is_left ? left : right;
    Run& other = is_left ? right : left;
    const std::optional<int64_t> step = run.values.advance([&](const StreamedValue& value) {
      const bool is_metric = value.source == nullptr;
      if (divergence ||
          (is_metric ? value.field.ends_with("seconds") || Metric::is_of_time(value.field)
                     : value.field == "seconds"))
        return;
      const Source& s = is_metric ? Source() : *value.source;
      Key key = {
          value.step,  value.phase, internal::operator_path(run.reader.tree().path(s.node), s.op),
          s.direction, s.output,    s.call,
          value.field};
      const auto waiting = is_metric ? &Run::of_metrics : &Run::of_modules;
      const auto partner = (other.*waiting).lower_bound(key);
      if (partner == (other.*waiting).end() || partner->first != key) {
        if (!other.ended) (run.*waiting).emplace(std::move(key), value.number);
        return;
      }
      compared = true;
      const double theirs = (other.*waiting).extract(partner).mapped();
      if (agree(value.number, theirs, tolerance)) return;
      chart = c10::str(is_metric ? "metric" : name_of(s.direction), ":", value.field);
      divergence = is_left ? describe(key, is_metric, value.number, theirs)
                           : describe(key, is_metric, theirs, value.number);
    });
    run.ended = !step;
    run.step = std::max(run.step, step.value_or(0));
    drop_before(other.of_modules, run.step);
    drop_before(other.of_metrics, run.step - kMetricDelay);
  }
  return {compared, divergence, chart};
}

}  // namespace torchtap
