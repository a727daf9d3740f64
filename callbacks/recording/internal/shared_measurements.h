// Summarizes the tensors of one batch, each once however many recorders ask for it.

#ifndef TORCHTAP_CALLBACKS_RECORDING_INTERNAL_SHARED_MEASUREMENTS_H_
#define TORCHTAP_CALLBACKS_RECORDING_INTERNAL_SHARED_MEASUREMENTS_H_

#include <cstdint>
#include <mutex>
#include <string>
#include <tuple>

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/callbacks/recording/measurement.h"
#include "torchtap/records/step_record.h"

namespace torchtap::internal {

// Thread-safe. A tensor's version misses writes through `data()` or a pointer, so it is not enough
// to tell that a measurement still holds. One is therefore shared only at its own source, and with
// each recorder only once: a recorder that asks again has seen another call.
class SharedMeasurements {
 public:
  // Empty unless another recorder has just measured this tensor here.
  Measurement find(const Source& source, const at::Tensor& tensor, const void* asker);
  void keep(const Source& source, const at::Tensor& tensor, const void* asker,
            const Measurement& measurement);

 private:
  struct Entry {
    bool serves(const at::Tensor& other, const void* asker) const;

    // It keeps the address from being used again, and holds no data.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    int64_t version;
    Measurement measurement;
    c10::SmallVector<const void*, 4> served;
  };
  using Key = std::tuple<size_t, Direction, int32_t, std::string, std::string>;
  static Key key_of(const Source& source) {
    return {source.node, source.direction, source.output, source.name, source.op};
  }

  std::mutex mutex_;
  absl::flat_hash_map<Key, Entry> latest_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDING_INTERNAL_SHARED_MEASUREMENTS_H_
