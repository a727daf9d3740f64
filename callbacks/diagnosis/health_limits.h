// What a HealthCheck reports, and what follows.
//
//   tt::HealthLimits().silence("same-batch").silence("dead", "#gate").stop_on("not-updated")

#ifndef TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_LIMITS_H_
#define TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_LIMITS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <torch/arg.h>

namespace torchtap {

class HealthRule;

// Wherever it takes kinds, that is a list with commas, or "*".
struct HealthLimits {
  // Samples of the outputs that are judged together. On HealthCheck's own schedule, 10 means 5.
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
  // Findings of these kinds cancel the run.
  TORCH_ARG(std::string, stop_on);

 public:
  // Everywhere, or at and below what a selector sheet matches. Each call adds to the earlier ones.
  HealthLimits& silence(std::string kinds, std::string sheet = "") {
    silenced.emplace_back(std::move(kinds), std::move(sheet));
    return *this;
  }
  // Each run gets a copy of the rule, which reports under this kind. See "rule.h".
  template <typename Rule>
  HealthLimits& add_rule(std::string kind, Rule rule) {
    rules.emplace_back(std::move(kind),
                       [rule = std::move(rule)] { return std::make_shared<Rule>(rule); });
    return *this;
  }

  std::vector<std::pair<std::string, std::string>> silenced;
  std::vector<std::pair<std::string, std::function<std::shared_ptr<HealthRule>()>>> rules;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_DIAGNOSIS_HEALTH_LIMITS_H_
