#include "torchtap/callbacks/recording/training_stream.h"

#include <utility>

#include <ATen/DeviceAccelerator.h>
#include <c10/core/Event.h>

#include "torchtap/records/stats/collector.h"

namespace torchtap::internal {

void TrainingStream::set_device(c10::Device device) {
  const bool has_streams = !device.is_cpu() && at::accelerator::isAccelerator(device.type());
  device_.store(has_streams ? device : c10::Device(c10::kCPU), std::memory_order_relaxed);
}

std::optional<c10::Stream> TrainingStream::current() const {
  return is_on_device() ? std::optional(current_stream(device_)) : std::nullopt;
}

void TrainingStream::follow_on_device() {
  if (is_capturing()) return;
  const c10::Stream now = current_stream(device_);
  const std::scoped_lock lock(mutex_);
  const c10::Stream before = std::exchange(latest_, now).value_or(now);
  if (before == now || before.device_type() != now.device_type()) return;
  c10::Event done(now.device_type());
  done.record(before);
  done.block(now);
}

bool TrainingStream::is_device_capturing() const {
  const bool is_so = internal::is_capturing(device_);
  if (is_so) has_captured_ = true;
  return is_so;
}

}  // namespace torchtap::internal
