// A point in time on the host, and on a device's stream if there is one.

#ifndef TORCHTAP_CALLBACKS_RECORDING_MOMENT_H_
#define TORCHTAP_CALLBACKS_RECORDING_MOMENT_H_

#include <chrono>
#include <memory>
#include <optional>

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

namespace torchtap::internal {

struct Moment {
  explicit Moment(std::optional<c10::Stream> on) : stream(on) {
    if (!stream) return;
    event = std::make_shared<c10::Event>(stream->device_type(), c10::EventFlag::BACKEND_DEFAULT);
    event->record(*stream);
  }

  double host_seconds_until(const Moment& end) const {
    return std::chrono::duration<double>(end.time - time).count();
  }
  // Throws if the device cannot time its events. Precondition: it has reached both.
  double device_seconds_until(const Moment& end) const {
    const c10::Device device = stream.value().device();  // NOLINT(*-unchecked-optional-access)
    const c10::impl::VirtualGuardImpl backend(device.type());
    return backend.elapsedTime(event->eventId(), end.event->eventId(), device.index()) / 1000;
  }

  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  std::optional<c10::Stream> stream;
  std::shared_ptr<c10::Event> event;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_MOMENT_H_
