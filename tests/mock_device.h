// An accelerator made of host memory, on PrivateUse1. Autograd gives it a thread of its own, as it
// does a GPU. It has no convolutions.

#ifndef TORCHTAP_TESTS_MOCK_DEVICE_H_
#define TORCHTAP_TESTS_MOCK_DEVICE_H_

#include <atomic>
#include <cstdint>

#include <c10/core/Device.h>

namespace torchtap::mock {

inline const c10::Device kDevice(c10::DeviceType::PrivateUse1, 0);

// Since `next_step`: kernels, the bytes that they return, float64 results, copies to the host, and
// waits of the host.
inline std::atomic<int64_t> kernels, bytes, doubles, copies, waits;

inline std::atomic<int> device_count = 1;
// Events then measure a millisecond for each kernel between them.
inline std::atomic<bool> times_events = false;

// The device runs one step behind the host: an event is done once this has been called after it.
void next_step();

}  // namespace torchtap::mock

#endif  // TORCHTAP_TESTS_MOCK_DEVICE_H_
