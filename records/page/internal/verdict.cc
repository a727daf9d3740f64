#include "torchtap/records/page/internal/verdict.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace torchtap::internal {
namespace {

// -1 if there is none.
int64_t last_training_step(const Records& records) {
  int64_t last = -1;
  const auto note = [&](const Series* series) {
    if (series != nullptr && series->phase == Phase::kTrain && !series->points.empty())
      last = std::max(last, series->points.back().step);
  };
  for (const std::string& name : records.metric_names()) note(records.find_metric(name));
  for (const ModuleRecord& module : records) {
    for (const Series& series : module.series) note(&series);
  }
  return last;
}

std::string describe_state(const NamedRun& run) {
  const int64_t step = last_training_step(run.records);
  std::string last = step < 0 ? " No training step is shown."
                              : absl::StrCat(" The last step shown is ", step, ".");
  if (const Series* cost = run.records.find_metric(Metric::kWatchOverhead))
    absl::StrAppendFormat(&last, " torchtap's own work has added %.1f%% to its time.",
                          100 * cost->points.back().value);
  switch (run.state) {
    case RunState::kRunning:
      return "The run is still going." + last;
    case RunState::kFinished:
      return "The run has finished." + last;
    case RunState::kFailed:
      return "The run has died of an error." + last;
    case RunState::kKilled:
      return "The run has died without a word, as after a kill or a crash." + last;
    default:
      return last.substr(1);
  }
}

const char* describe_checks(const RunSettings& settings) {
  if (settings.contains(kHealthCheckSetting)) {
    return "The health check has looked for values that are not finite, for spikes, for a loss "
           "that diverges or does no better than a "
           "constant, for a validation that disagrees with the training, for dead layers and "
           "gradients, and for common mistakes in the loop.";
  }
  return settings.contains(kNanTracerSetting)
             ? "The run was checked only for values that are not finite."
             : "The record does not say that anything was checked. tt::watch adds the health "
               "check.";
}

}  // namespace

Verdict verdict_on(const NamedRun& run, const PlotOptions& options) {
  Verdict verdict = {describe_state(run), "",
                     run.state == RunState::kFailed || run.state == RunState::kKilled};
  std::vector<const Finding*> shown;
  for (const auto* findings : {&run.records.findings(), &options.findings()}) {
    for (const Finding& each : *findings) {
      if (is_shown(each, options)) shown.push_back(&each);
    }
  }
  if (!shown.empty()) {
    const Finding& first = **std::ranges::min_element(shown, {}, &Finding::step);
    verdict.findings = absl::StrCat(
        shown.size() == 1 ? "There is one finding: "
                          : absl::StrCat("There are ", shown.size(), " findings. The first is "),
        first.kind, ", at step ", first.step, ".");
    verdict.is_bad = true;
    return verdict;
  }
  verdict.findings = absl::StrCat("No findings. ", describe_checks(run.records.settings()));
  if (const Series* loss = run.records.find_metric(Metric::kLoss)) {
    const auto bad = std::ranges::find_if(
        loss->points, [](const Point& point) { return !std::isfinite(point.value); });
    if (bad != loss->points.end())
      absl::StrAppend(&verdict.findings, " But the loss is not finite at step ", bad->step, ".");
    verdict.is_bad |= bad != loss->points.end();
  }
  return verdict;
}

}  // namespace torchtap::internal
