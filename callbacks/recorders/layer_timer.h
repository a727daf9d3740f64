// Records each selected module's forward and backward time, with its children's.
//
//   auto& times = callbacks.add<tt::LayerTimer>();
//   times.series("conv1", tt::Direction::kBackward, "seconds");
//
// Backward time runs from the arrival of the output's gradient until the input's is ready. For a
// module whose inputs need no gradient, it runs until the backward pass ends. These are the host's
// times: on an accelerator they show the launching of kernels, not their work.

#ifndef TORCHTAP_CALLBACKS_RECORDERS_LAYER_TIMER_H_
#define TORCHTAP_CALLBACKS_RECORDERS_LAYER_TIMER_H_

#include <chrono>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "torchtap/callbacks/recorders/recorder.h"

namespace torchtap {

class LayerTimer : public Recorder {
 public:
  explicit LayerTimer(RecorderOptions options = {}) : Recorder(std::move(options)) {}

 private:
  using Clock = std::chrono::steady_clock;

  HookHandle attach(const Selection& chosen) override;
  void begin_sample() override { started_.clear(); }
  void start(size_t node, Direction direction);
  void stop(size_t node, Direction direction, bool at_end_of_backward);

  std::mutex mutex_;
  // A stack, since a module may call itself.
  std::map<std::tuple<size_t, Direction, std::thread::id>, std::vector<Clock::time_point>> started_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_RECORDERS_LAYER_TIMER_H_
