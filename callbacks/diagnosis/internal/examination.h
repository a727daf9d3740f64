// One batch that HealthCheck looks at: shows it to the rules, and hands them their measurements.

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_EXAMINATION_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_EXAMINATION_H_

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "torchtap/callbacks/diagnosis/internal/parameter_history.h"
#include "torchtap/callbacks/diagnosis/internal/tracing.h"
#include "torchtap/callbacks/diagnosis/rule.h"
#include "torchtap/callbacks/run_record/sample.h"
#include "torchtap/hooks/call.h"

namespace torchtap::internal {

// What the exams of one run share. Hooks keep it alive.
struct Panel {
  std::recursive_mutex mutex;
  std::vector<std::shared_ptr<HealthRule>> rules;
  std::shared_ptr<class Examination> current;
};

// Hooks on any thread may use it while they hold the panel's lock. The rest is for the loop's.
class Examination final : public Exam,
                          public Tracing,
                          public std::enable_shared_from_this<Examination> {
 public:
  Examination(const std::shared_ptr<Panel>& panel, std::shared_ptr<const TracedModel> model,
              const ParameterHistory& parameters, std::shared_ptr<Sample> sample);

  void on_call(size_t node, const Place& place, bool is_layer, Call& call);
  void end(const at::Tensor& loss);
  void cancel();
  // Takes the rules' measurements out of the record.
  void deliver(StepRecord& record);

  void measure(std::string_view key, const at::Tensor& tensor,
               std::function<void(const TensorStats&)> then) override;
  void keep(Scalar scalar) override { kept_.push_back(std::move(scalar)); }
  int value_of(const at::Tensor& tensor) const override { return find(tensor); }
  bool is_in_eval_mode() const override;
  bool is_known(const at::Tensor& parameter) const override {
    return parameters_.contains(parameter);
  }

  bool is_exam = false, is_sample = false;
  std::shared_ptr<void> watches;  // Of the parameters' gradients.

 private:
  void before(const Operation& operation, int op, const Tensors& inputs) override;
  void after(int op, const Tensors& outputs) override;
  template <typename Action>
  void for_rules(Action action);

  const std::weak_ptr<Panel> panel_;
  const std::shared_ptr<const TracedModel> model_;
  const ParameterHistory& parameters_;
  const std::shared_ptr<Sample> sample_;
  std::mutex mutex_;  // For the next three.
  bool has_ended_ = false;
  absl::flat_hash_map<std::string, int32_t> keys_;
  std::vector<std::pair<Source, std::function<void(const TensorStats&)>>> waiting_;
  absl::flat_hash_map<std::pair<size_t, std::string_view>, int32_t> function_calls_;
  std::vector<Scalar> kept_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_INTERNAL_EXAMINATION_H_
