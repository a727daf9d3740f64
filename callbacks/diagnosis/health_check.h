// Looks for the usual reasons why a model fails to learn, and says so in plain sentences.
//
//   auto& health = callbacks.add<tt::HealthCheck>();
//   ...
//   for (const tt::Finding& finding : health.findings()) std::cout << finding.message << "\n";
//
// It judges windows of sampled training batches, and a shorter run at its end. Each problem is
// reported once for a module in a run.

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_CHECK_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_CHECK_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <torch/arg.h>

#include "torchtap/callbacks/recorders/recorder.h"

namespace torchtap {

struct HealthLimits {
  TORCH_ARG(int64_t, window) = 10;
  // The share of a ReLU's channels that were never positive in a window.
  TORCH_ARG(double, dead_share) = 0.5;
  // The share of a Sigmoid's or Tanh's outputs in the outer 0.5% at either end of its range.
  TORCH_ARG(double, saturated_share) = 0.5;
  // How many times smaller or larger the gradient's norm may be at a layer with parameters than at
  // the last such layer. Norms are geometric means over the window.
  TORCH_ARG(double, gradient_ratio) = 1e4;
  // By default 1, except that 3-d outputs have their channels last in a model without Conv1d.
  TORCH_ARG(std::optional<int64_t>, channel_dim);
};

class HealthCheck : public Recorder {
 public:
  explicit HealthCheck(RecorderOptions options = {}, const HealthLimits& limits = {});

 private:
  class Channels;
  struct Mean {
    void add(double value) {
      sum += value;
      ++count;
    }
    double value() const { return sum / count; }
    double sum = 0;
    int count = 0;
  };
  struct Window {
    int64_t samples = 0, last_step = 0;
    std::map<size_t, double> dead;
    std::map<size_t, Mean> saturated, log_norms;
    std::optional<size_t> last_layer;
  };

  HookHandle attach(const Selection& chosen) override;
  void end_sample() override;
  void conclude(Context& context, Reducer::Share& share) override;
  std::vector<Finding> detach(Context& context) override;
  std::vector<Finding> judge();
  void judge_gradients(std::vector<Finding>& findings);
  void report(std::vector<Finding>& findings, const std::string& kind, size_t node,
              Direction direction, const std::string& problem);

  HealthLimits limits_;
  std::shared_ptr<Channels> channels_;  // The hooks share it.
  Window window_;
  bool judged_ = false;
  std::set<std::pair<std::string, size_t>> reported_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_CHECK_H_
