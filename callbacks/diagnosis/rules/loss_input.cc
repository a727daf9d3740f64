// loss-mismatch: a loss gets probabilities, logits or log-probabilities in place of another of
// them.

#include <set>
#include <utility>

#include <ATen/core/Tensor.h>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"
#include "torchtap/callbacks/diagnosis/rules/tensors.h"

namespace torchtap::internal {
namespace {

bool gives_probabilities(std::string_view op) {
  return is_one_of(op, {"softmax", "sigmoid", "hardsigmoid", "softmin"});
}

// Whether a logarithm lies between the value and the layers before it.
bool has_logarithm(const Trace& trace, int value) {
  std::set<int> seen;
  for (std::vector<int> open = {value}; !open.empty();) {
    const int op = trace.values[open.back()].op;
    open.pop_back();
    if (op < 0 || !seen.insert(op).second ||
        (trace.ops[op].applies_weights && Trace::is_product(trace.ops[op].name)))
      continue;
    const std::string_view name = trace.ops[op].name;
    if ((name.starts_with("log") && !name.starts_with("logical")) ||
        name.ends_with("log_softmax") || name == "softplus")
      return true;
    open.insert(open.end(), trace.ops[op].inputs.begin(), trace.ops[op].inputs.end());
  }
  return false;
}

bool is_log_of_softmax(const Trace& trace, int value) {
  if (trace.maker_of(value) != "log") return trace.maker_of(value) == "log_softmax";
  return trace.maker_of(trace.ops[trace.values[trace.source_of(value)].op].inputs[0]) == "softmax";
}

class LossInput final : public HealthRule {
 public:
  void on_operator(Exam& exam, const OperatorCall& call) override {
    const Trace& trace = exam.trace;
    if (exam.phase != Phase::kTrain || call.inputs.empty()) return;
    const int input = trace.ops[call.op].inputs[0];
    if (!trace.values[input].needs_gradient) return;
    const bool wants_logits = is_one_of(
        call.name,
        {"cross_entropy_loss", "binary_cross_entropy_with_logits", "multilabel_soft_margin_loss"});
    const bool wants_logarithms =
        call.name.starts_with("nll_loss") || is_one_of(call.name, {"kl_div", "ctc_loss"});
    const bool squashes =
        is_one_of(call.name, {"log_softmax", "log_sigmoid", "softmax", "sigmoid"});
    if (call.name.ends_with("softmax")) check_dimension(trace, call);
    const int source = trace.source_of(input);
    if (!(wants_logits || wants_logarithms || squashes) || trace.values[source].op < 0) return;
    const std::string_view maker = trace.maker_of(input);
    const auto mismatch = [&](std::string_view gives, std::string_view advice) {
      return Report{"loss-mismatch", trace.place_of(trace.values[source].op),
                    absl::StrFormat("gives %s to %s, which expects %s", gives, call.name,
                                    wants_logarithms ? "log-probabilities" : "logits"),
                    std::string(advice), "input"};
    };
    constexpr std::string_view kTwice =
        "The values are squashed twice, so the loss stays high and learns slowly. Pass the last "
        "layer's raw output.";
    if (squashes) {
      if (maker == call.name ? gives_probabilities(maker)
                             : call.name.starts_with("log") && gives_probabilities(maker))
        if_in_loss_.emplace_back(call.op, mismatch("probabilities", kTwice));
    } else if (wants_logits && gives_probabilities(maker)) {
      reports_.push_back(mismatch("probabilities", kTwice));
      if (maker == (call.name == "cross_entropy_loss" ? "softmax" : "sigmoid"))
        reports_.back().unless = "";
    } else if (wants_logits && is_one_of(maker, {"relu", "tanh"})) {
      reports_.push_back(mismatch("bounded values",
                                  "An activation after the last layer keeps the scores from moving "
                                  "freely. Pass that layer's raw output."));
    } else if (call.name.starts_with("binary") &&
               is_one_of(maker, {"log_sigmoid", "log_softmax"})) {
      reports_.push_back(mismatch("log-probabilities", kTwice));
    } else if (wants_logarithms && !has_logarithm(trace, input)) {
      reports_.push_back(mismatch(gives_probabilities(maker) ? "probabilities" : "logits",
                                  "The loss takes no logarithm itself, so it is not the one that "
                                  "you mean. End the model in log_softmax."));
    } else if (call.name == "cross_entropy_loss" && maker == "div") {
      check_sums(exam, *call.inputs[0], false, mismatch("probabilities", kTwice));
    } else if (call.name.starts_with("nll_loss") && is_log_of_softmax(trace, input)) {
      check_sums(
          exam, *call.inputs[0], true,
          mismatch("values that are normalized over another dimension than the classes",
                   "Give the softmax the dimension of the classes, which is 1 for this loss."));
    } else if (call.name == "kl_div") {
      check_target(trace, call);
    }
  }

  // A gate inside the model may squash twice on purpose.
  void end_exam(Exam& exam) override {
    if (if_in_loss_.empty()) return;
    const std::vector<bool> feeds_loss = exam.trace.feeding_loss();
    const std::vector<bool> feeds_layers = exam.trace.feeding_layers();
    for (auto& [op, report] : std::exchange(if_in_loss_, {})) {
      if (std::cmp_greater_equal(op, exam.trace.ops.size()) || exam.trace.ops[op].outputs.empty())
        continue;
      const int result = exam.trace.ops[op].outputs[0];
      if (feeds_loss[result] && !feeds_layers[result]) reports_.push_back(std::move(report));
    }
  }

  void judge(Evidence& evidence) override {
    for (Report& report : std::exchange(reports_, {})) evidence.report(std::move(report));
  }

 private:
  // By how much probabilities may miss a sum of 1, as by rounding, and by how much they surely do
  // not sum to 1 over this dimension.
  static constexpr double kRounding = 0.01, kOtherDimension = 0.1;

  // Attention may have a single key, so these count only in the loss.
  void check_dimension(const Trace& trace, const OperatorCall& call) {
    const auto& shape = trace.values[trace.ops[call.op].inputs[0]].shape;
    const auto dims = static_cast<int64_t>(shape.size());
    const auto dim = static_cast<int64_t>(call.number("dim").value_or(0));
    if (dims < 2 || dim < -dims || dim >= dims) return;
    if (shape[(dim + dims) % dims] == 1 && (dim + dims) % dims > 0) {
      if_in_loss_.emplace_back(
          call.op, Report{"loss-mismatch", trace.place_of(call.op),
                          "takes a softmax over a dimension of size 1, so its result is a constant",
                          "No gradient gets through. For a single output, use sigmoid.", "input",
                          Direction::kForward, ""});
    }
  }

  void check_target(const Trace& trace, const OperatorCall& call) {
    const int target = trace.source_of(trace.ops[call.op].inputs[1]);
    const bool wants_logarithms = call.number("log_target") == 1;
    if (wants_logarithms ? trace.maker_of(target) != "softmax" : !is_log_of_softmax(trace, target))
      return;
    reports_.push_back(
        {"loss-mismatch", trace.place_of(trace.values[target].op),
         absl::StrFormat("gives %sprobabilities to kl_div as its target, with log_target %s",
                         wants_logarithms ? "" : "log-", wants_logarithms ? "on" : "off"),
         "The loss is then no divergence. Set log_target exactly if the target holds logarithms.",
         "target"});
  }

  // Probabilities sum to 1 over the classes. For logarithms that is right, and otherwise wrong.
  void check_sums(Exam& exam, const at::Tensor& input, bool are_logarithms, Report report) {
    if (!is_plain(input) || input.dim() < 2 || input.size(1) < 2) return;
    const at::Tensor values = subset_of(input, kElementsExamined, /*whole_dim=*/1).to(at::kFloat);
    const at::Tensor error = are_logarithms
                                 ? values.exp().sum(1).sub(1).abs()
                                 : values.sum(1).sub(1).abs().sub(values.amin(1).clamp_max(0));
    exam.measure("sums", error,
                 [this, are_logarithms, report = std::move(report)](const TensorStats& stats) {
                   if (are_logarithms ? stats.mean > kOtherDimension : stats.max < kRounding)
                     reports_.push_back(report);
                 });
  }

  std::vector<std::pair<int, Report>> if_in_loss_;
  std::vector<Report> reports_;
};

}  // namespace

Rule loss_input_rule() { return std::make_shared<LossInput>(); }

}  // namespace torchtap::internal
