// Records each selected module's own parameters. The module need not be hookable.
//
//   auto& weights = callbacks.add<tt::ParameterRecorder>();
//   weights.series("fc", tt::Direction::kForward, "weight/std");           // Before the batch.
//   weights.series("fc", tt::Direction::kBackward, "weight/l2");           // Its gradient.
//   weights.series("fc", tt::Direction::kForward, "weight/update_ratio");  // |change| / |weight|.
//
// The gradient is the sum of the batch's backward passes. The ratio has a point for the step
// that each sampled batch feeds, at the batch that takes it, unless the parameter was all zeros or
// stays as it is. It takes a copy of the parameters until then, and of their gradients. Validation
// is not recorded. Across ranks, counts and norms stay those of one replica.

#ifndef TORCHTAP_CALLBACKS_RECORDERS_PARAMETER_RECORDER_H_
#define TORCHTAP_CALLBACKS_RECORDERS_PARAMETER_RECORDER_H_

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torchtap/callbacks/recorders/recorder.h"

namespace torchtap {

class ParameterRecorder : public Recorder {
 public:
  explicit ParameterRecorder(RecorderOptions options = {})
      : Recorder(std::move(options.validation(false))) {}

  void end_batch(Context& context) override;

 private:
  class Gradient;
  struct Watched {
    Source source;
    at::Tensor parameter, before;
    std::shared_ptr<Gradient> gradient = nullptr;
    std::shared_ptr<void> observer = nullptr;
  };

  Selection choose(const Selection& selected) override;
  HookHandle attach(const Selection& /*chosen*/) override { return {}; }
  void begin_sample() override;
  void end_sample() override;
  void conclude(Context& context, Reducer::Share& share) override;
  bool may_conclude_late() const override { return true; }

  std::vector<Finding> detach(Context& context) override;
  bool has_step_come(const Context& context) const;
  void add_ratios(Sample& into) const;

  std::vector<Watched> watched_;
  bool is_sampled_ = false;
  int64_t sampled_step_ = 0;
  bool has_ratios_ = false;   // Of the latest sample that has been concluded.
  bool awaits_step_ = false;  // The sampled batch has only added to a group.
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> witness_gradient_{
      at::Tensor().getIntrusivePtr()};
  size_t witness_ = 0;  // One of `watched_` that has got a gradient.
  std::map<std::pair<size_t, std::string>, int64_t> sizes_;  // By node and name, with ranks.
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_RECORDERS_PARAMETER_RECORDER_H_
