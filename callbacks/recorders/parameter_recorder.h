// Records each selected module's own parameters. The module need not be hookable.
//
//   auto& weights = callbacks.add<tt::ParameterRecorder>();
//   weights.series("fc", tt::Direction::kForward, "weight/std");           // Before the batch.
//   weights.series("fc", tt::Direction::kBackward, "weight/l2");           // Its gradient.
//   weights.series("fc", tt::Direction::kForward, "weight/update_ratio");  // |change| / |weight|.
//
// The gradient and the ratio are those of the optimizer step that the sampled batch feeds. If the
// loop accumulates gradients, their points are at the later batch that takes the step. A parameter
// that has not been seen to step yet also gets the gradient that the sampled batch has left.
//
// There is no ratio for a parameter that was all zeros, stays as it is, or changes its shape. That
// of a large parameter is estimated from up to 65,536 evenly spaced elements, so the recorder holds
// about 4 MB of copies at most. Validation is not recorded. Across ranks, counts and norms are
// those of one replica.

#ifndef TORCHTAP_CALLBACKS_RECORDERS_PARAMETER_RECORDER_H_
#define TORCHTAP_CALLBACKS_RECORDERS_PARAMETER_RECORDER_H_

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "torchtap/callbacks/recorders/recorder.h"

namespace torchtap {

class ParameterRecorder : public Recorder {
 public:
  explicit ParameterRecorder(RecorderOptions options = {})
      : Recorder(std::move(options.validation(false))) {}

  // After the callbacks that change the gradients before a step.
  int order() const override { return 20; }
  void before_step(Context& context) override;
  void after_backward(Context& context) override;
  void after_step(Context& context) override;
  void end_batch(Context& context) override;

 private:
  class Gradient;
  // A parameter, from the sampled batch until its step.
  struct Tracked {
    Source source;
    at::Tensor parameter;
    at::Tensor before = {};
    std::vector<int64_t> shape = {};
    std::shared_ptr<Gradient> gradient = nullptr;
    std::vector<std::shared_ptr<void>> observers = {};
    bool has_step_gradient = false, has_stepped = false;
  };
  using TensorSet = absl::flat_hash_set<const c10::TensorImpl*>;

  Selection choose(const Selection& selected) override;
  HookHandle attach(const Selection& /*chosen*/) override { return {}; }
  void begin_sample() override;
  void end_sample() override;
  void conclude(Context& context, Reducer::Share& share) override;
  bool may_conclude_late() const override { return true; }
  std::vector<Finding> detach(Context& context) override;

  void observe_gradient(Tracked& tracked);
  Sample& current_sample();
  void add_step_gradients(const Context& context, bool is_late);
  at::Tensor part_for_ratio(const at::Tensor& parameter) const;
  void add_ratios();

  std::vector<Tracked> tracked_;
  int64_t elements_for_ratio_ = 0;
  TensorSet known_to_step_;
  std::shared_ptr<Sample> follow_up_;  // For a step in a later batch than the sampled one.
  std::map<std::pair<size_t, std::string>, int64_t> sizes_;  // By node and name, with ranks.
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_RECORDERS_PARAMETER_RECORDER_H_
