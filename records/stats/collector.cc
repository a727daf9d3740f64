#include "torchtap/records/stats/collector.h"

#include <algorithm>

#include <ATen/DeviceAccelerator.h>
#include <ATen/Dispatch_v2.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

namespace torchtap::internal {

double Arrived::next(at::ScalarType type) {
  return AT_DISPATCH_V2(type, "reading a value from a device",
                        AT_WRAP([&] { return static_cast<double>(next<scalar_t>()); }),
                        AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES),
                        AT_EXPAND(AT_FLOAT8_TYPES), at::kBool, at::kHalf, at::kBFloat16);
}

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

bool is_capturing(c10::Device device) {
  // An older LibTorch cannot tell.
  const auto ask = [](const auto& stream) {
    if constexpr (requires { stream.is_capturing(); }) return stream.is_capturing();
    return false;
  };
  return at::accelerator::isAccelerator(device.type()) && ask(current_stream(device));
}

OnDevice<double> value_of(const at::Tensor& scalar) {
  return {current_stream(scalar.device()),
          {scalar.detach().reshape({}).clone()},
          [type = scalar.scalar_type()](Arrived data) { return data.next(type); }};
}

void Collector::add(c10::Stream stream, const std::vector<at::Tensor>& parts, Reader reader) {
  TORCH_INTERNAL_ASSERT(!is_sent_);
  auto trip = std::ranges::find(trips_, stream, &Trip::stream);
  if (trip == trips_.end()) trip = trips_.insert(trip, {stream, c10::Event(stream.device_type())});
  trip->readers.emplace_back(trip->bytes, std::move(reader));
  for (const at::Tensor& part : parts) {
    trip->parts.push_back(part.view({-1}).view(at::kByte));
    trip->bytes += part.nbytes();
  }
}

void Collector::send() {
  if (std::exchange(is_sent_, true)) return;
  for (Trip& trip : trips_) {
    // On the stream that wrote the parts, so it needs no wait, and their memory no bookkeeping.
    const c10::StreamGuard on_stream(trip.stream);
    const bool has_events = at::accelerator::isAccelerator(trip.stream.device_type());
    if (trip.bytes > 0) {
      const at::Tensor all = at::cat(std::exchange(trip.parts, {}));
      trip.on_host = at::empty(all.sizes(), at::TensorOptions(at::kByte).pinned_memory(has_events));
      trip.on_host.copy_(all, /*non_blocking=*/has_events);
    }
    if (has_events) trip.done.record(trip.stream);
  }
}

bool Collector::has_arrived() const {
  return std::ranges::all_of(trips_, [](const Trip& trip) { return trip.done.query(); });
}

void Collector::fetch() {
  send();
  is_sent_ = false;
  for (const Trip& trip : std::exchange(trips_, {})) {
    trip.done.synchronize();
    const auto* data =
        trip.bytes == 0 ? nullptr : static_cast<const std::byte*>(trip.on_host.const_data_ptr());
    for (const auto& [offset, reader] : trip.readers) reader(Arrived(data + offset));
  }
}

}  // namespace torchtap::internal
