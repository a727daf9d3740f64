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

#include <utility>

#include "torchtap/callbacks/recorders/recorder.h"

namespace torchtap {

class LayerTimer : public Recorder {
 public:
  explicit LayerTimer(RecorderOptions options = {}) : Recorder(std::move(options)) {}

 private:
  HookHandle attach(const Selection& chosen) override;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_RECORDERS_LAYER_TIMER_H_
