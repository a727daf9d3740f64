#ifndef TORCHTAP_CALLBACKS_STOCK_PROGRESS_BAR_H_
#define TORCHTAP_CALLBACKS_STOCK_PROGRESS_BAR_H_

#include <chrono>
#include <cstdio>

#include "torchtap/callbacks/callback.h"

namespace torchtap {

// Shows the epoch, the batch and the loss on one line, at most ten times a second. There is a bar
// once the epoch's length is known. It writes nothing unless `stream` is a terminal.
class ProgressBar : public Callback {
 public:
  explicit ProgressBar(std::FILE* stream = stderr);

  // First, so that the line is cleared before other callbacks print.
  int order() const override { return -100; }
  void end_batch(Context& context) override;
  void end_epoch(Context& /*context*/) override { clear(); }
  void end_run(Context& /*context*/) override { clear(); }

 private:
  void clear();

  std::FILE* stream_;
  bool is_terminal_;
  bool showing_ = false;
  std::chrono::steady_clock::time_point shown_at_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_STOCK_PROGRESS_BAR_H_
