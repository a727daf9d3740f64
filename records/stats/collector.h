// Brings results back from devices: one copy for each stream, into pinned memory, behind an event.
//
//   collector.add(result, [](const Measured& measured) { ... });
//   collector.send();
//   ...
//   if (collector.has_arrived()) collector.fetch();

#ifndef TORCHTAP_RECORDS_STATS_COLLECTOR_H_
#define TORCHTAP_RECORDS_STATS_COLLECTOR_H_

#include <cstddef>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

namespace torchtap::internal {

// The elements of a result's parts, one after the other, on the host.
class Arrived {
 public:
  explicit Arrived(const std::byte* data) : data_(data) {}

  template <typename T>
  T next() {
    T value{};
    std::memcpy(&value, data_, sizeof(T));
    data_ += sizeof(T);
    return value;
  }
  // An element of any real dtype.
  double next(at::ScalarType type);

 private:
  const std::byte* data_;
};

// A value that a device is still working on.
template <typename T>
struct OnDevice {
  c10::Stream stream;
  std::vector<at::Tensor> parts;  // Contiguous, and written on `stream`. There may be none.
  std::function<T(Arrived)> read;
};

c10::Stream current_stream(c10::Device device);

// Whether work on the device's current stream is being captured in a graph. A kernel of ours would
// then become part of the graph, and asking for an event would be an error.
bool is_capturing(c10::Device device);

// The value that a one-element tensor has now.
OnDevice<double> value_of(const at::Tensor& scalar);

class Collector {
 public:
  template <typename T, typename Then>
  void add(const OnDevice<T>& result, Then then) {
    add(result.stream, result.parts,
        [read = result.read, then = std::move(then)](Arrived data) { then(read(data)); });
  }
  bool empty() const { return trips_.empty(); }

  // Starts the copies, and waits for nothing. No result may be added after it.
  void send();
  bool has_arrived() const;
  // Waits for the copies, and calls the functions, those of each stream in the order added.
  void fetch();

 private:
  using Reader = std::function<void(Arrived)>;
  struct Trip {
    c10::Stream stream;
    c10::Event done;
    std::vector<at::Tensor> parts = {};
    std::vector<std::pair<size_t, Reader>> readers = {};  // Each with its offset.
    size_t bytes = 0;
    at::Tensor on_host = {};
  };
  void add(c10::Stream stream, const std::vector<at::Tensor>& parts, Reader reader);

  std::vector<Trip> trips_;
  bool is_sent_ = false;
};

// Waits for the device.
template <typename T>
T fetch(const OnDevice<T>& result) {
  T value{};
  Collector collector;
  collector.add(result, [&](T arrived) { value = std::move(arrived); });
  collector.fetch();
  return value;
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STATS_COLLECTOR_H_
