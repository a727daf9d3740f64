#include "torchtap/callbacks/stock/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/context.h"

namespace torchtap {

constexpr const char* kClearLine = "\r\x1b[K";

ProgressBar::ProgressBar(std::FILE* stream)
    : stream_(stream), is_terminal_(isatty(fileno(stream)) != 0) {}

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
  if (context.has_loss() && context.loss().numel() == 1) {
    absl::StrAppendFormat(&line, "  loss %.4g", context.loss().item<double>());
  }
  absl::FPrintF(stream_, "%s%s", kClearLine, line);
  std::fflush(stream_);
}

void ProgressBar::clear() {
  if (!std::exchange(showing_, false)) return;
  std::fputs(kClearLine, stream_);
  std::fflush(stream_);
}

}  // namespace torchtap
