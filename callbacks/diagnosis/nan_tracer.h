// Names the first module, operator, direction and step where a NaN or an infinity appears.
//
//   auto& tracer = callbacks.add<tt::NanTracer>(tt::OnNonFinite::kSkipStep);
//   ...
//   if (const tt::Finding* first = tracer.first()) std::cerr << first->message << "\n";
//
// It checks outputs, gradients on both sides of each module, the loss and parameters' gradients, on
// every batch by default. Leave out of the selection any module whose output is meant to hold -inf.

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_NAN_TRACER_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_NAN_TRACER_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "torchtap/callbacks/recorders/recorder.h"

namespace torchtap {

enum class OnNonFinite : uint8_t {
  kReport,
  // Cancels the batch before the optimizer's step, which the loop must take through
  // `batch.step()`. Buffers that the forward pass has updated, as in BatchNorm, are not restored.
  kSkipStep,
  kStopRun,
};

class NanTracer : public Recorder {
 public:
  // One finding is kept for each bad step, up to this many.
  static constexpr size_t kMaxFindings = 100;

  explicit NanTracer(OnNonFinite action = OnNonFinite::kReport, RecorderOptions options = {});
  ~NanTracer() override;

  // Null while all values have been finite.
  const Finding* first() const { return findings().empty() ? nullptr : findings().data(); }
  int64_t bad_steps() const { return earlier_bad_steps_ + (findings().empty() ? 0 : bad_steps_); }

  void before_backward(Context& /*context*/) override { steered_ = true; }
  void before_step(Context& context) override;
  void save_state(State& state) const override;
  void load_state(const State& state) override;

 private:
  struct Trails;

  HookHandle attach(const Selection& chosen) override;
  void begin_sample() override;
  void open_trail(bool is_extra);
  void drop_sample() override;
  void add_gradients(Sample& into, bool only_if_new) const;
  void end_sample() override;
  void conclude(Context& context, Reducer::Share& share) override;
  bool may_conclude_late() const override { return action_ == OnNonFinite::kReport; }
  bool needs_only_counts() const override { return true; }

  OnNonFinite action_;
  std::shared_ptr<Trails> trails_;                 // The hooks share it.
  int64_t bad_steps_ = 0, earlier_bad_steps_ = 0;  // The latter are from before a checkpoint.
  int64_t batch_ = 0, bad_batch_ = -1;             // Counts the sampled ones.
  bool steered_ = false;                           // The loop goes through the scope's functions.
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_NAN_TRACER_H_
