#include "torchtap/callbacks/diagnosis/internal/non_finite.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "torchtap/callbacks/recorders/sampling.h"
#include "torchtap/callbacks/recording/run_record.h"
#include "torchtap/hooks/register.h"
#include "torchtap/records/stats/summarize.h"

namespace torchtap::internal {
namespace {

// A loss scaler halves its scale at each step that it skips, so it never needs this many in a row.
constexpr int kMaxSkippedPasses = 200;

const char* word_for(bool is_nan) { return is_nan ? "NaN" : "infinity"; }

bool has_non_finite_gradient(const at::Tensor& parameter) {
  const at::Tensor& gradient = parameter.grad();
  if (!is_plain(gradient) || (gradient.is_cpu() && std::isfinite(sum_of_squares(gradient))))
    return false;
  return has_non_finite(gradient);
}

}  // namespace

NonFiniteWatch::NonFiniteWatch(const Context& context, const Selection& chosen,
                               const HealthLimits& limits, bool takes_own_norms)
    : context_(context), takes_own_norms_(takes_own_norms) {
  for (const at::Tensor& each : all_parameters(context.model())) weights_.emplace_back(each);
  hooks_ = on_each(chosen, register_forward_hook, [this](size_t node) {
    return [node, calls = calls_](Call& call) { calls->note(node, call); };
  });
  if (limits.failing_batch_folder().empty() || has_ranks()) return;
  failing_batch_ = std::make_shared<FailingBatch>(context.model(), limits.failing_batch_folder());
  hooks_ += on_each(chosen, register_forward_pre_hook, [this](size_t /*node*/) {
    return
        [calls = calls_, batch = failing_batch_, budget = context_.record().budget()](Call& call) {
          if (calls->is_noting() && !budget->stream.is_capturing()) batch->note(call);
        };
  });
}

bool NonFiniteWatch::has_ranks() const { return context_.record().ranks() != nullptr; }

bool NonFiniteWatch::may_read(const at::Tensor& tensor) const {
  return is_plain(tensor) &&
         (tensor.is_cpu() || (failing_batch_ && !is_capturing(tensor.device())));
}

void NonFiniteWatch::start_batch() {
  if (has_happened_) return;
  has_checked_loss_ = false;
  calls_->begin();
  if (failing_batch_) failing_batch_->begin();
}

// What is wrong with this loss, if anything.
std::optional<NonFiniteWatch::Suspicion> NonFiniteWatch::inspect(const at::Tensor& loss) {
  const VisibleInterceptors hidden(nullptr);
  const bool is_one_float = loss.is_cpu() && loss.dim() == 0 && loss.scalar_type() == at::kFloat &&
                            loss.const_data_ptr() != nullptr;
  if (is_one_float ? std::isfinite(*static_cast<const float*>(loss.const_data_ptr()))
                   : !has_non_finite(loss))
    return std::nullopt;
  Suspicion suspicion = {context_.step(),
                         absl::StrCat("a loss of ", word_for(summarize(loss).nans > 0)),
                         origin_of_loss(loss, TracedModel(context_.model()), calls_->all())};
  blame_the_update(suspicion);
  if (failing_batch_) failing_batch_->hold();
  return suspicion;
}

int64_t NonFiniteWatch::weight_versions() const {
  int64_t sum = 0;
  for (const WeakTensor& each : weights_) {
    if (const at::Tensor weight = each.lock(); weight.defined() && !weight.is_inference())
      sum += weight._version();
  }
  return sum;
}

// If nothing has written to the weights since the optimizer's step, that step has spoiled them.
void NonFiniteWatch::blame_the_update(Suspicion& suspicion) const {
  if (!suspicion.origin || suspicion.origin->kind != NanOrigin::kWeight || !latest_update_ ||
      weight_versions() != versions_after_update_)
    return;
  suspicion.step = *latest_update_;
  suspicion.what = "a non-finite weight";
  suspicion.origin->text = absl::StrCat(
      "the optimizer's update of ", suspicion.origin->text,
      ". Check the learning rate, and the epsilon, which is lost to rounding in half precision");
  suspicion.origin->is_certain = false;  // A write through `data()` leaves no sign.
}

void NonFiniteWatch::on_loss(const LossCall& call) {
  if (has_happened_ || has_ranks() || !call.result.requires_grad() || !may_read(call.result))
    return;
  if (failing_batch_) {
    const VisibleInterceptors hidden(nullptr);
    failing_batch_->note_target(call.target);
  }
  if (!unused_loss_ && call.result.dim() == 0) unused_loss_ = inspect(call.result);
}

void NonFiniteWatch::check_loss() {
  if (has_happened_ || !context_.has_loss()) return;
  has_checked_loss_ = true;
  unused_loss_.reset();
  const at::Tensor& loss = context_.loss();
  is_local_ = may_read(loss) && !has_ranks();
  if (!may_read(loss) || (pending_ && !pending_->was_cleared)) return;
  std::optional<Suspicion> suspicion = inspect(loss);
  if (!suspicion) return;
  const bool has_scaler =
      context_.has_loss_scaler() || (summarize(loss).nans == 0 && is_scaled(loss));
  if (has_scaler || has_ranks()) return suspect(*std::move(suspicion));
  confirm(*suspicion);
}

void NonFiniteWatch::before_backward() { check_loss(); }

void NonFiniteWatch::suspect(Suspicion suspicion) {
  latest_suspect_step_ = context_.step();
  // With ranks, the first one waits for the metrics.
  if (!has_ranks() || !pending_) pending_ = std::move(suspicion);
}

void NonFiniteWatch::after_backward() {
  if (has_happened_ || !is_local_) return;
  const VisibleInterceptors hidden(nullptr);
  const bool looks = failing_batch_ || context_.has_non_finite_norm().value_or(takes_own_norms_);
  if (!looks || std::ranges::none_of(context_.parameters(), has_non_finite_gradient)) {
    if (pending_ && pending_->was_cleared) pending_.reset();
    bad_passes_ = 0;
  } else {
    if (!pending_ || pending_->was_cleared) {
      suspect({context_.step(), "a finite loss but a non-finite gradient",
               origin_of_gradient(context_.loss(), TracedModel(context_.model()), calls_->all()),
               Direction::kBackward});
      if (failing_batch_) failing_batch_->hold();
    }
    if (++bad_passes_ == kMaxSkippedPasses) confirm(*pending_);
  }
  if (failing_batch_) failing_batch_->begin();
}

void NonFiniteWatch::check_weights() {
  if (has_happened_ || !pending_ || has_ranks()) return;
  const VisibleInterceptors hidden(nullptr);
  if (std::ranges::any_of(context_.parameters(), is_spoiled)) confirm(*pending_);
}

void NonFiniteWatch::after_step() {
  if (has_happened_) return;
  // On a device, a step that is noticed late may only be a zero_grad after one that was skipped.
  if (!context_.account().was_step_late()) updates_.push_back(context_.step());
  check_weights();
  if (!is_local_) return;
  latest_update_ = context_.step();
  versions_after_update_ = weight_versions();
}

void NonFiniteWatch::before_zero_grad() {
  check_weights();
  if (pending_ && !has_ranks()) pending_->was_cleared = true;
}

void NonFiniteWatch::end_batch() {
  if (!has_checked_loss_) check_loss();
  check_weights();
  calls_->end();
  if (has_happened_) hooks_.remove();
}

void NonFiniteWatch::on_metrics(const MetricRecord& record) {
  if (has_happened_) return;
  const auto find_bad = [&](std::string_view name) {
    return std::ranges::find_if(record.metrics, [&](const Metric& each) {
      return !std::isfinite(each.value) && each.weight > 0 &&
             std::string_view(each.name).substr(0, each.name.find('/')) == name;
    });
  };
  const auto loss = find_bad(Metric::kLoss);
  const bool has_bad_loss = loss != record.metrics.end();
  if (record.phase == Phase::kValidation) {
    if (!has_bad_loss || std::exchange(has_bad_validation_, true)) return;
    validation_ = {
        .kind = "non-finite",
        .place = {},
        .problem = absl::StrCat("has a validation loss of ", word_for(std::isnan(loss->value))),
        .advice =
            "The training loss has been finite. Check the validation data, and the running "
            "statistics of normalization layers.",
        .form = "validation",
        .step = record.step};
    return;
  }
  const bool has_stepped = std::ranges::count(updates_, record.step) > 0;
  while (!updates_.empty() && updates_.front() <= record.step) updates_.pop_front();
  if (is_local_ && record.step <= latest_suspect_step_) return;
  if (!has_bad_loss && (is_local_ || find_bad(Metric::kGradientNorm) == record.metrics.end())) {
    // Metrics that the loop logs between batches come in a record of their own.
    if (std::ranges::count(record.metrics, Metric::kStepSeconds, &Metric::name) > 0)
      in_metrics_.reset();
    return;
  }
  // Accumulated gradients stay bad until the batch that steps.
  if (!in_metrics_) {
    in_metrics_ =
        has_bad_loss
            ? Suspicion{record.step, absl::StrCat("a loss of ", word_for(std::isnan(loss->value)))}
            : Suspicion{record.step, "a finite loss but a non-finite gradient norm", std::nullopt,
                        Direction::kBackward};
  }
  // Without scopes, the loss is what went into backward, so a scaler may have made it infinite.
  const bool may_be_scaled = context_.has_loss_scaler() ||
                             (context_.infers_scopes() && has_bad_loss && std::isinf(loss->value));
  if (has_stepped || (has_bad_loss && !may_be_scaled) ||
      record.step - in_metrics_->step >= kMaxSkippedPasses)
    confirm(pending_ && pending_->step == in_metrics_->step ? *pending_ : *in_metrics_);
}

void NonFiniteWatch::end(bool may_read_weights) {
  if (has_happened_ || has_ranks()) return;
  if (unused_loss_ && !context_.has_loss_scaler()) return confirm(*unused_loss_);
  if (!is_local_ || !may_read_weights || !latest_update_) return;
  Suspicion suspicion = {*latest_update_, "a non-finite weight",
                         origin_in_weights(TracedModel(context_.model()))};
  if (!suspicion.origin) return;
  blame_the_update(suspicion);
  confirm(suspicion);
}

void NonFiniteWatch::confirm(const Suspicion& suspicion) {
  has_happened_ = true;
  calls_->end();
  const std::optional<NanOrigin>& origin = suspicion.origin;
  const std::string how_to_trace =
      absl::StrCat("run again with WatchOptions().trace_step(", suspicion.step,
                   "), or with --trace_step=", suspicion.step);
  Report report = {.kind = "non-finite",
                   .place = {},
                   .problem = "has " + suspicion.what + " for the first time",
                   .direction = suspicion.direction,
                   .step = suspicion.step};
  report.advice = origin ? absl::StrCat("It came from ", origin->text, ".")
                         : absl::StrCat("To see the layer and the operator that it came from, ",
                                        how_to_trace, ".");
  if (origin) report.path = origin->place;
  if (origin && !origin->is_certain)
    report.unless =
        "the step is certain, but the origin was inferred afterwards. To trace it, " + how_to_trace;
  incident_ = {std::move(report), origin && origin->kind == NanOrigin::kData};
}

std::optional<Incident> NonFiniteWatch::take() {
  if (incident_ && failing_batch_) {
    const VisibleInterceptors hidden(nullptr);
    absl::StrAppend(&incident_->report.advice, " ", failing_batch_->write());
  }
  return std::exchange(incident_, std::nullopt);
}

std::optional<Report> NonFiniteWatch::take_validation() {
  return std::exchange(validation_, std::nullopt);
}

}  // namespace torchtap::internal
