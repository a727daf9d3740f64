// The device that a run trains on, and the stream that it has last worked on.
//
// A loop may switch streams inside a batch. The callbacks at the batch's start and end would then
// read the weights on one stream while the optimizer writes them on another. So wherever the run
// finds itself on another stream than before, it has the new one wait for the old.

#ifndef TORCHTAP_CALLBACKS_RECORDING_TRAINING_STREAM_H_
#define TORCHTAP_CALLBACKS_RECORDING_TRAINING_STREAM_H_

#include <atomic>
#include <mutex>
#include <optional>

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

namespace torchtap::internal {

// Thread-safe. For a run on the CPU, each function reads one flag.
class TrainingStream {
 public:
  void set_device(c10::Device device);
  bool is_on_device() const { return device_.load(std::memory_order_relaxed).type() != c10::kCPU; }

  // This thread's stream, or nothing on the CPU.
  std::optional<c10::Stream> current() const;
  // Orders this thread's stream after the one that was last followed. The host does not wait.
  void follow() {
    if (is_on_device()) follow_on_device();
  }

  // While this thread captures a graph, nothing may be measured or fetched.
  bool is_capturing() const { return is_on_device() && is_device_capturing(); }
  bool has_captured() const { return has_captured_.load(std::memory_order_relaxed); }

 private:
  void follow_on_device();
  bool is_device_capturing() const;

  std::atomic<c10::Device> device_ = c10::Device(c10::kCPU);
  mutable std::atomic<bool> has_captured_ = false;
  std::mutex mutex_;
  std::optional<c10::Stream> latest_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_TRAINING_STREAM_H_
