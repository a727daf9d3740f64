// saturated: many outputs of a sigmoid or tanh lie at the ends of its range.

#include <algorithm>

#include <ATen/core/Tensor.h>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/plain_tensor.h"
#include "torchtap/callbacks/diagnosis/rules/activations.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"

namespace torchtap::internal {
namespace {

class Saturated final : public HealthRule {
 public:
  void on_output(Exam& exam, const Output& output) override {
    if (!is_one_of(output.function, {"sigmoid", "tanh"}) || output.tensor.numel() == 0) return;
    const at::Tensor y = flat_subset_of(output.tensor, kElementsExamined);
    Window::Site& site = window_.note(exam, output, 0);
    const at::Tensor at_ends =
        output.function == "tanh" ? y.abs().gt_(kEnd) : y.sub(0.5).abs_().gt_(kEnd / 2);
    exam.measure("saturated", at_ends,
                 [&exam, &site, source = site.source_for("saturated")](const TensorStats& stats) {
                   site.share += (stats.mean - site.share) / ++site.state;
                   if (site.counts) exam.keep({source, stats.mean});
                 });
  }

  void end_sample(Exam& exam) override { window_.sites_of(exam); }

  void judge(Evidence& evidence) override {
    window_.judge(evidence, evidence.limits->saturated_share(),
                  [&](const Window::Site& site, const std::string& when) {
                    if (is_meant(evidence, site)) return;
                    evidence.report(
                        {"saturated", site.place,
                         absl::StrFormat(
                             "is saturated: %.0f%% of its outputs were at the ends of its range%s",
                             100 * site.share, when),
                         "It passes little gradient there. Start the weights before it smaller, or "
                         "normalize its input."});
                  });
  }

 private:
  using Window = ActivationWindow<int>;  // How many shares are in the mean.

  static constexpr double kEnd = 0.99;  // The slope of tanh is a fiftieth there.
  // The log odds of classes from 1 in 20 to 1 in 8,000.
  static constexpr double kHighestPrior = -3, kLowestPrior = -9;
  static constexpr double kConverged = 0.1;

  // A classifier that has converged is sure of itself. So is one whose bias has been set to the log
  // odds of a rare class.
  static bool is_meant(const Evidence& evidence, const Window::Site& site) {
    const auto is_prior = [&](const ParameterFacts& each) {
      return each.place.module == site.layer.module && each.values.max < kHighestPrior &&
             each.values.min > kLowestPrior;
    };
    return !site.feeds_layers && evidence.first_loss() > 0 &&
           (evidence.recent_loss() < kConverged ||
            std::ranges::any_of(evidence.parameters, is_prior));
  }

  Window window_;
};

}  // namespace

Rule saturated_rule() { return std::make_shared<Saturated>(); }

}  // namespace torchtap::internal
