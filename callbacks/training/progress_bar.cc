#include "torchtap/callbacks/training/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "torchtap/base/text_table.h"
#include "torchtap/callbacks/loop/context.h"
#include "torchtap/callbacks/recording/run_record.h"

namespace torchtap {

namespace {

constexpr const char* kClearLine = "\r\x1b[K";

// Those of the loop's own that have come back, so that showing them waits for nothing.
std::string latest_metrics(const Records& records, bool with_loss) {
  std::string text;
  for (const std::string& name : records.metric_names()) {
    if (Metric::is_of_time(name)) continue;
    for (const Phase phase : {Phase::kTrain, Phase::kValidation}) {
      const Series* series = records.find_metric(name, phase);
      if (series == nullptr || (!with_loss && name == Metric::kLoss && phase == Phase::kTrain))
        continue;
      absl::StrAppendFormat(&text, "  %s%s %.4g", phase == Phase::kTrain ? "" : "validation ",
                            internal::printable(name), series->points.back().value);
    }
  }
  return text;
}

}  // namespace

ProgressBar::ProgressBar(std::FILE* stream)
    : stream_(stream), is_terminal_(isatty(fileno(stream)) != 0) {}

void ProgressBar::start_batch(Context& context) {
  if (first_step_ || context.phase() != Phase::kTrain) return;
  first_step_ = context.step();
  started_at_ = std::chrono::steady_clock::now();
}

std::string ProgressBar::time_left(const Context& context) const {
  if (!first_step_ || context.phase() != Phase::kTrain ||
      !(context.last_step() || context.batches_in_epoch()))
    return "";
  const int64_t steps = context.last_step() ? *context.last_step() - context.step()
                                            : *context.batches_in_epoch() - context.batch();
  const double each = std::chrono::duration<double>(shown_at_ - started_at_).count() /
                      static_cast<double>(context.step() + 1 - *first_step_);
  const auto seconds =
      static_cast<int64_t>(std::clamp(each * static_cast<double>(steps - 1), 0.0, 1e9));
  return absl::StrFormat("  %d:%02d:%02d left", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

void ProgressBar::end_batch(Context& context) {
  if (!is_terminal_) return;
  const auto now = std::chrono::steady_clock::now();
  if (showing_ && now - shown_at_ < std::chrono::milliseconds(100)) return;
  showing_ = true;
  shown_at_ = now;

  const int64_t done = context.batch() + 1;
  std::string line =
      absl::StrFormat("epoch %d  %s batch %d", context.epoch() + 1, name_of(context.phase()), done);
  const int64_t total = context.batches_in_epoch().value_or(0);
  if (total > 0 && context.phase() == Phase::kTrain) {
    constexpr int kWidth = 24;
    const std::string filled(std::min(done, total) * kWidth / total, '=');
    absl::StrAppendFormat(&line, "/%d [%-*s]", total, kWidth, filled);
  }
  // Reading this batch's loss from a device would wait for it.
  const bool is_on_device = context.has_loss() && !context.loss().is_cpu();
  if (context.has_loss() && !is_on_device && context.loss().numel() == 1)
    absl::StrAppendFormat(&line, "  loss %.4g", context.loss().item<double>());
  line += time_left(context) + latest_metrics(context.record().metrics(), is_on_device);
  // A line that wraps could not be cleared.
  if (winsize size = {}; ioctl(fileno(stream_), TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
    line.resize(std::min<size_t>(line.size(), size.ws_col - 1));
  absl::FPrintF(stream_, "%s%s", kClearLine, line);
  std::fflush(stream_);
}

void ProgressBar::clear() {
  if (!std::exchange(showing_, false)) return;
  std::fputs(kClearLine, stream_);
  std::fflush(stream_);
}

}  // namespace torchtap
