// An accelerator made of host memory, on PrivateUse1. Autograd gives it a thread of its own, as it
// does a GPU. It has no convolutions.
//
// It is as strict as CUDA where a real device would give wrong results or fail: an operator refuses
// tensors of two devices, its two streams are checked for races, and the host may not wait for it
// during a capture.

#ifndef TORCHTAP_TESTS_MOCK_DEVICE_H_
#define TORCHTAP_TESTS_MOCK_DEVICE_H_

#include <atomic>
#include <cstdint>

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

namespace torchtap::mock {

inline const c10::Device kDevice(c10::DeviceType::PrivateUse1, 0);
inline const c10::Stream kDefaultStream(c10::Stream::DEFAULT, kDevice);
inline const c10::Stream kSideStream(c10::Stream::UNSAFE, kDevice, 1);

// Since `next_step`: kernels, the bytes that they return, float64 results, copies to the host, and
// waits of the host.
inline std::atomic<int64_t> kernels, bytes, doubles, copies, waits;
// The most memory that was in use since `next_step`, with the temporaries that CUDA's kernels make.
inline std::atomic<int64_t> peak_bytes;
// How often a stream has used memory that the other was writing, or has written what it was using.
inline std::atomic<int64_t> races;

inline std::atomic<int> device_count = 1;
// Events then measure a millisecond for each kernel between them.
inline std::atomic<bool> times_events = false;
// As between the beginning and the end of a graph capture. Kernels still run.
inline std::atomic<bool> is_capturing = false;

// The device runs one step behind the host: an event is done once this has been called after it.
void next_step();

// Has later work on the first stream wait for what the second has been given.
void wait_for(c10::Stream waiting, c10::Stream other);

}  // namespace torchtap::mock

#endif  // TORCHTAP_TESTS_MOCK_DEVICE_H_
