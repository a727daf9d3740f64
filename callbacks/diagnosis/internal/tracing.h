// Writes the trace of the operators that this thread calls while it is open.

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_TRACING_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_TRACING_H_

#include <cstddef>
#include <optional>
#include <thread>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/callbacks/diagnosis/plain_tensor.h"
#include "torchtap/callbacks/diagnosis/trace.h"
#include "torchtap/hooks/intercept/operator_watch.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap::internal {

// The modules of a model, as traces know them.
struct TracedModel {
  explicit TracedModel(Module& root);

  Snapshot snapshot;
  std::vector<Trace::Module> modules;
  absl::flat_hash_map<const Module*, size_t> nodes;
};

class Tracing : public OperatorWatch {
 public:
  using Tensors = c10::SmallVector<at::Tensor, 4>;

  Tracing(Trace& trace, const TracedModel& model) : trace_(trace), model_(model) {}

  // Before it opens. A buffer has the index -1.
  void add_state(const at::Tensor& tensor, int parameter);
  // -1 if the trace has not seen the tensor, and always on another thread.
  int find(const at::Tensor& tensor) const;
  // Lets go of what it knows tensors by.
  void forget();

  void on_operator(Operation& operation) final;

 protected:
  // Backward passes on a device's thread show no operators here.
  void note_passes_elsewhere();
  virtual void before(const Operation& /*operation*/, int /*op*/, const Tensors& /*inputs*/) {}
  virtual void after(int /*op*/, const Tensors& /*outputs*/) {}

 private:
  // A weak pointer keeps an address from being used again, and holds no data.
  template <typename Pointer>
  struct Known {
    Pointer weak;
    int value;
  };
  using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  struct Passes {
    bool operator==(const Passes&) const = default;
    int64_t accumulating = 0, returning = 0;
  };

  int find_by_memory(const at::Tensor& tensor) const;
  int input_value(const at::Tensor& tensor);
  int add_value(const at::Tensor& tensor, Trace::Value value);
  Trace::Value result_of(int index);

  Trace& trace_;
  const TracedModel& model_;
  const std::thread::id thread_ = std::this_thread::get_id();
  absl::flat_hash_map<const c10::TensorImpl*, Known<WeakTensor>> tensors_;
  // Of results that need a gradient, by their memory. `data()` and `from_blob` are no operators,
  // but their results share that.
  absl::flat_hash_map<const void*, Known<c10::weak_intrusive_ptr<c10::StorageImpl>>> storages_;
  std::optional<Passes> passes_;
  bool is_after_backward_ = false;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_TRACING_H_
