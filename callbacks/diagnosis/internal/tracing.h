// Writes the trace of the operators that the loop's thread calls in one batch. A run's HealthCheck
// and NanTracer listen to the same one, so each operator is intercepted once.

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_TRACING_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_TRACING_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/base/first_error.h"
#include "torchtap/base/thread_number.h"
#include "torchtap/callbacks/diagnosis/plain_tensor.h"
#include "torchtap/callbacks/diagnosis/trace.h"
#include "torchtap/callbacks/loop/context.h"
#include "torchtap/callbacks/recording/budget.h"
#include "torchtap/hooks/intercept/operator_interceptor.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap::internal {

// The modules of a model, as traces know them.
struct TracedModel {
  explicit TracedModel(Module& root);

  Snapshot snapshot;
  std::vector<Trace::Module> modules;
  absl::flat_hash_map<const Module*, size_t> nodes;
};

// Shared by a run's callbacks. A NanTracer says more of a non-finite value than HealthCheck can.
struct NanTracers {
  bool have_reported = false;
};

class Tracing final : private OperatorInterceptor, public std::enable_shared_from_this<Tracing> {
 public:
  using Tensors = c10::SmallVector<at::Tensor, 4>;

  // Is told of each operator that enters the trace, at the index `op`.
  class Listener {
   public:
    virtual void before(const Operation& operation, int op, const Tensors& inputs) = 0;
    virtual void after(int op, const Tensors& outputs) = 0;

   protected:
    ~Listener() = default;
  };

  // The current batch's trace, which is begun if nobody listens to one yet. With `model`, the trace
  // uses that description of the model from now on, and otherwise the latest.
  static std::shared_ptr<Tracing> of(const Context& context,
                                     std::shared_ptr<const TracedModel> model = nullptr);

  // From now on, the tracing counts against this budget.
  void charge_to(std::shared_ptr<Budget> budget) { budget_ = std::move(budget); }

  // Operators are traced from when the first listener is added until the last is removed.
  void add(Listener& listener);
  void remove(Listener& listener);

  const Trace& trace() const { return trace_; }
  const TracedModel& model() const { return *model_; }
  // Tells the trace of a parameter, or of a buffer if the index is -1.
  void add_state(const at::Tensor& tensor, int parameter);
  // Completes the trace for rules to read. The loss may be undefined.
  void complete(const at::Tensor& loss);
  // An error of the tracing or of a listener ends the trace. It is thrown from here, and not from
  // the program's operator.
  void rethrow() const { error_.rethrow(); }
  // -1 if the trace has not seen the tensor, and always on another thread.
  int find(const at::Tensor& tensor) const;

 private:
  // A weak pointer keeps an address from being used again, and holds no data.
  template <typename Pointer>
  struct Known {
    Pointer weak;
    int value;
  };

  struct Passes {
    bool operator==(const Passes&) const = default;
    int64_t accumulating = 0, returning = 0;
  };

  void on_operator(Operation& operation) override;
  // Returns the operator's index, or -1 if it is left out.
  int begin_operator(const Operation& operation, Trace::Value& result);
  void abandon_operator();
  void end_operator(const Operation& operation, int index, const Trace::Value& result);
  // Backward passes on a device's thread show no operators here.
  void note_passes_elsewhere();
  int find_by_memory(const at::Tensor& tensor) const;
  int input_value(const at::Tensor& tensor);
  int add_value(const at::Tensor& tensor, Trace::Value value);
  Trace::Value result_of(int index);

  Trace trace_;
  std::shared_ptr<const TracedModel> model_;
  std::vector<Listener*> listeners_;
  std::shared_ptr<Budget> budget_;
  const uint64_t thread_ = this_thread_number();
  absl::flat_hash_map<const c10::TensorImpl*, Known<WeakTensor>> tensors_;
  // Of results that need a gradient, by their memory. `data()` and `from_blob` are no operators,
  // but their results share that.
  absl::flat_hash_map<const void*, Known<c10::weak_intrusive_ptr<c10::StorageImpl>>> storages_;
  std::optional<Passes> passes_;
  bool is_after_backward_ = false;
  std::atomic<bool> has_ended_ = false;
  FirstError error_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_TRACING_H_
