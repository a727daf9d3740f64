// too-good: can the model read its targets off its input?

#include <algorithm>
#include <cmath>
#include <utility>

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/median.h"
#include "torchtap/callbacks/diagnosis/rules/fits.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"
#include "torchtap/callbacks/diagnosis/rules/tensors.h"

namespace torchtap::internal {
namespace {

class Leak final : public HealthRule {
 public:
  explicit Leak(std::shared_ptr<const Fits> fits) : fits_(std::move(fits)) {}

  void on_operator(Exam& exam, const OperatorCall& call) override {
    if (exam.phase != Phase::kTrain || exams_ >= kExams || call.inputs.empty()) return;
    for (const at::Tensor* data : data_of(exam.trace, call)) note_input(exam, call, *data);
    note_view_ahead(exam, call);
    const bool is_loss = call.name.ends_with("_loss") || call.name.starts_with("nll_loss") ||
                         call.name.starts_with("binary_cross_entropy");
    if (is_loss && call.inputs.size() > 1 && call.inputs[0]->requires_grad() &&
        is_plain(*call.inputs[1]) && !call.inputs[1]->requires_grad() &&
        call.inputs[1]->numel() >= kLeastTargets) {
      compare_tokens(exam, *call.inputs[1], call.number("ignore_index").value_or(-1));
      compare_columns(exam, *call.inputs[1]);
    }
  }

  void end_exam(Exam& exam) override {
    exams_ += exam.phase == Phase::kTrain && !exam.is_withdrawn ? 1 : 0;
    tokens_.clear();
    features_.reset();
  }

  void judge(Evidence& evidence) override {
    if (copies_ >= kExams) {
      evidence.report(
          {"too-good", evidence.root,
           "has targets that equal its input tokens, position by position",
           "It only learns to copy. To predict the next token, shift the targets by one.", "",
           Direction::kForward, "the model may be meant to reconstruct its input"});
    } else if (shifts_ >= kExams && open_ && !has_mask_) {
      evidence.report({"too-good", *open_,
                       "lets each position see the later ones, and the target is the next token",
                       "The model can read the answer, and will fail when it generates. Use a "
                       "causal mask, and no bidirectional layer.",
                       "", Direction::kForward, "the later tokens may be hidden in another way"});
    } else if (columns_ >= kExams) {
      evidence.report({"too-good", evidence.root,
                       "has a column in its input that equals the target",
                       "The label leaks into the features. Drop that column."});
    } else if (const Series* loss = evidence.metrics.find_metric(Metric::kLoss);
               loss != nullptr && loss->points.size() >= kFewSteps && !evidence.is_resumed) {
      check_fall(evidence, std::span(loss->points).first(kFewSteps));
    }
  }

 private:
  static constexpr int kExams = 3;  // Which must all show it.
  static constexpr int64_t kLeastTargets = 8, kMostColumns = 4096;
  // Tokens differ at the ends of the rows, and where padding is marked.
  static constexpr double kNearlyAll = 0.97;
  // A causal mask leaves the first position no more attention than this for the later ones.
  static constexpr double kNoAttention = 1e-6;
  // A loss that has fallen to this share within so few steps had nothing to learn.
  static constexpr size_t kFewSteps = 20;
  static constexpr double kNearZero = 1e-5;

  void note_input(const Exam& exam, const OperatorCall& call, const at::Tensor& data) {
    if (call.name == "embedding" && data.dim() == 2 && data.size(0) > 1 && data.size(1) > 1) {
      tokens_.push_back(data);
    } else if (!features_.defined() && Trace::is_product(exam.trace.ops[call.op].name) &&
               data.dim() == 2 && data.size(1) > 1 && data.size(1) <= kMostColumns) {
      features_ = data.detach();
    }
  }

  void note_view_ahead(Exam& exam, const OperatorCall& call) {
    if (tokens_.empty()) return;
    const Place& place = exam.trace.modules[exam.trace.ops[call.op].module].place;
    const at::Tensor& scores = *call.inputs[0];
    if (call.number("bidirectional") == 1) open_ = place;
    if (call.name == "scaled_dot_product_attention") {
      const bool is_masked = call.number("is_causal") == 1 || call.number("attn_mask") == 1;
      is_masked ? void(has_mask_ = true) : void(open_ = place);
    }
    if (call.name != "softmax" || !is_plain(scores) || scores.dim() < 3 ||
        scores.size(-1) != scores.size(-2) ||
        std::ranges::count(tokens_[0].sizes(), scores.size(-1)) == 0)
      return;
    const at::Tensor first_row =
        subset_of(scores.detach().select(-2, 0), kElementsExamined, scores.dim() - 2)
            .to(at::kFloat)
            .softmax(-1);
    exam.measure("ahead", first_row.slice(-1, 1).sum(-1), [this, place](const TensorStats& ahead) {
      ahead.mean > kNoAttention ? void(open_ = place) : void(has_mask_ = true);
    });
  }

  // The targets may be flattened, in either order of batch and time.
  void compare_tokens(Exam& exam, const at::Tensor& targets, double ignored) {
    if (targets.is_floating_point()) return;
    for (const at::Tensor& tokens : tokens_) {
      if (tokens.numel() != targets.numel() || tokens.device() != targets.device()) continue;
      const auto share_equal = [&](const at::Tensor& inputs, const at::Tensor& wanted) {
        const at::Tensor counts = wanted.ne(ignored);
        return inputs.eq(wanted).logical_and(counts).sum().div(counts.sum());
      };
      std::vector<at::Tensor> copies, shifts;
      for (const at::Tensor& inputs : {tokens, tokens.t()}) {
        const at::Tensor wanted = targets.reshape(inputs.sizes());
        copies.push_back(share_equal(inputs, wanted));
        for (const int64_t dim : {0, 1})
          shifts.push_back(share_equal(inputs.slice(dim, 1), wanted.slice(dim, 0, -1)));
      }
      exam.measure("copies", at::stack(copies), [this](const TensorStats& shares) {
        copies_ += shares.max > kNearlyAll ? 1 : 0;
      });
      exam.measure("shifts", at::stack(shifts), [this](const TensorStats& shares) {
        shifts_ += shares.max > kNearlyAll ? 1 : 0;
      });
    }
  }

  void compare_columns(Exam& exam, const at::Tensor& targets) {
    if (!features_.defined() || targets.numel() != features_.size(0) ||
        targets.device() != features_.device())
      return;
    const at::Tensor column = targets.reshape({-1, 1});
    const at::Tensor leaks =
        features_.eq(column).all(0).any().logical_and(column.ne(column[0]).any());
    exam.measure("columns", leaks,
                 [this](const TensorStats& found) { columns_ += found.min > 0 ? 1 : 0; });
  }

  void check_fall(Evidence& evidence, std::span<const Point> first) const {
    const Fits::History* head = fits_->only_head();
    const bool is_always_0 =
        std::ranges::all_of(first, [](const Point& point) { return point.value == 0; });
    // A few numbers can be fitted that fast, but not classes.
    const bool has_fallen =
        head != nullptr && head->front().right.count > 0 && first[0].value > 0 &&
        std::abs(median(first.last(kFewSteps / 2))) < kNearZero * first[0].value;
    if (first.back().step - first[0].step >= std::ssize(first) || evidence.has_rivals ||
        !(is_always_0 || has_fallen))
      return;
    evidence.report(
        {"too-good", evidence.root,
         is_always_0
             ? absl::StrFormat("has had a loss of exactly 0 in all its first %d steps", kFewSteps)
             : absl::StrFormat("has a loss of almost 0 within %d steps", kFewSteps),
         "Check that the targets vary, that they are not in the input, and that the loss does not "
         "compare the output with itself."});
  }

  std::shared_ptr<const Fits> fits_;
  int exams_ = 0, copies_ = 0, shifts_ = 0, columns_ = 0;
  std::vector<at::Tensor> tokens_;  // Of the current exam, as are the features.
  at::Tensor features_;
  std::optional<Place> open_;  // Where a position sees later ones.
  bool has_mask_ = false;
};

}  // namespace

Rule leak_rule(std::shared_ptr<const Fits> fits) { return std::make_shared<Leak>(std::move(fits)); }

}  // namespace torchtap::internal
