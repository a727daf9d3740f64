// Looks for the usual reasons why a model fails to learn, and says so in plain sentences.
//
//   auto& health = callbacks.add<tt::HealthCheck>();
//   ...
//   for (const tt::Finding& finding : health.findings()) std::cout << finding.message << "\n";
//
// It examines about 20 of a run's first 1,000 batches, and two in each further 1,000. Options that
// set a schedule add samples of the outputs. docs/diagnosis.md has the rules.

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_CHECK_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_CHECK_H_

#include <memory>
#include <vector>

#include "torchtap/callbacks/diagnosis/health_limits.h"
#include "torchtap/callbacks/diagnosis/rule.h"
#include "torchtap/callbacks/recorders/recorder.h"

namespace torchtap {

class HealthCheck : public Recorder {
 public:
  explicit HealthCheck(RecorderOptions options = {}, const HealthLimits& limits = {});
  ~HealthCheck() override;

  void end_batch(Context& context) override;
  void between_batches(Context& context) override;

 private:
  struct Run;

  Selection choose(const Selection& selected) override;
  HookHandle attach(const Selection& chosen) override;
  bool insists(Context& context, bool is_scheduled) override;
  void begin_sample() override;
  void end_sample() override;
  void drop_sample() override;
  void conclude(Context& context, Reducer::Share& share) override;
  bool may_conclude_late() const override { return true; }
  std::vector<Finding> detach(Context& context) override;
  void judge(Context& context);

  HealthLimits limits_;
  std::unique_ptr<Run> run_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_CHECK_H_
