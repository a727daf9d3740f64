#include "torchtap/callbacks/diagnosis/health_check.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/base/first_error.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/callbacks/diagnosis/exam_plan.h"
#include "torchtap/callbacks/diagnosis/internal/examination.h"
#include "torchtap/callbacks/diagnosis/internal/findings.h"
#include "torchtap/callbacks/diagnosis/internal/incidents.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"
#include "torchtap/callbacks/recorders/parameters.h"
#include "torchtap/callbacks/recording/run_record.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

using internal::Examination;

// The first batch of so many validation passes is examined, and the training batch after each. Of
// the later passes, the 4th, the 8th and so on are.
constexpr unsigned kValidationsExamined = 2;
// Some rules learn something from each of the first batches, examined or not.
constexpr int64_t kFirstBatches = 7;

}  // namespace

struct HealthCheck::Run {
  Run(const HealthLimits& limits, const ModuleTree& tree, internal::Findings::Names unselected)
      : evidence(limits, tree, std::move(unselected)), parameters(evidence) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { stop(); }

  void stop() {
    const std::scoped_lock lock(rule_set->mutex);
    if (rule_set->current) rule_set->current->stop();
    rule_set->current = nullptr;
  }

  internal::Findings evidence;
  internal::ParameterHistory parameters;
  std::shared_ptr<internal::RuleSet> rule_set = std::make_shared<internal::RuleSet>();
  std::shared_ptr<internal::Incidents> incidents;
  std::optional<int64_t> first_step, last_exam;
  int64_t next_exam = 0;
  unsigned validations = 0;
  std::pair<int64_t, unsigned> plan_before;  // The two above, for a batch that is withdrawn.
  unsigned departures = 0;                   // From training mode, outside validation passes.
  double earlier_rate = 0;
  bool is_on_cpu = true;
  bool has_validated = false, was_training = true;
  bool must_stop = false;
};

HealthCheck::HealthCheck(RecorderOptions options, const HealthLimits& limits)
    : RecordSection(options.memory_limit()),
      sampling_(*this, *this, std::move(options.validation(false).histograms(false))),
      limits_(limits) {
  TORCH_CHECK(limits.window().value_or(1) >= 1 && limits.gradient_ratio() > 1,
              "A health check needs a window of at least 1, and a gradient_ratio above 1.");
}

HealthCheck::~HealthCheck() = default;

bool HealthCheck::has_own_schedule() const {
  const RecorderOptions& options = sampling_.options();
  return !options.every() && !options.when() && !options.logarithmic() &&
         !options.overhead_budget();
}

Selection HealthCheck::choose(const Selection& selected) {
  const ModuleTree& tree = selected.tree();
  std::vector<bool> is_selected(tree.nodes.size());
  for (size_t i = 0; i < selected.size(); ++i)
    is_selected[tree.nodes[selected.node(i)].first] = true;
  internal::Findings::Names unselected;
  for (size_t node = 1; node < is_selected.size(); ++node) {
    if (!is_selected[tree.nodes[node].first]) unselected.insert(tree.path(node));
  }
  run_ = std::make_unique<Run>(limits_, tree, std::move(unselected));
  run_->evidence.window = limits_.window().value_or(has_own_schedule() ? 5 : 10);
  run_->rule_set->failures = sampling_.failures();
  run_->rule_set->rules = internal::stock_rules(limits_);
  for (const auto& [kind, make] : limits_.rules) run_->rule_set->rules.push_back(make());
  // Operators and parameters can be examined in a model that has no hookable module.
  const auto* sheet = std::get_if<std::string>(&sampling_.options().select());
  return sampling_.hookable_in(sheet != nullptr && *sheet != "*" ? selected
                                                                 : selected.allow_empty());
}

HookHandle HealthCheck::attach(const Selection& chosen) {
  std::set<size_t> layers;
  for (const auto& parameter : internal::parameters_in(chosen)) layers.insert(parameter.node);
  return internal::on_each(chosen, register_forward_hook, [&](size_t node) {
    return [node, probe = sampling_.probe(), rule_set = run_->rule_set,
            is_layer = layers.contains(node),
            place = Place{chosen.tree().path(node), chosen.tree().nodes[node].type}](Call& call) {
      const std::shared_ptr<internal::Sample> sample = probe.sample();
      if (!sample) return;
      const std::scoped_lock lock(rule_set->mutex);
      if (rule_set->current)
        sample->attempt(node, [&] { rule_set->current->on_call(node, place, is_layer, call); });
    };
  });
}

void HealthCheck::start_run(Context& context) {
  TORCH_CHECK(sampling_.chosen() == nullptr, "This HealthCheck is already in a run.");
  sampling_.start(
      context, /*takes_operators=*/false,
      [this](const Selection& selected) { return choose(selected); },
      [this](const Selection& chosen) { return attach(chosen); });
  context.record().add_setting(kHealthCheckSetting, "on");
  internal::Failures* failures = sampling_.failures().get();
  const auto watch = [&](const Selection& modules) {
    run_->incidents =
        std::make_shared<internal::Incidents>(context, modules, run_->evidence, failures);
  };
  // Incidents are of the whole model, whatever has been selected.
  const Selection all = select_all(context.model()).allow_empty().hookable();
  if (!internal::attempt(failures, "any layer", [&] { watch(all); }))
    watch(all.allow_empty().where([](const std::string&, torch::nn::Module&) { return false; }));
}

bool HealthCheck::wants_exam(const Context& context, bool is_due) {
  Run& run = *run_;
  const RecorderOptions& options = sampling_.options();
  if (context.step() < options.from_step() || context.step() >= options.until_step() ||
      context.is_late_batch() || context.record().stream().is_capturing())
    return false;
  run.plan_before = {run.next_exam, run.validations};
  const bool has_ranks = sampling_.has_ranks();
  // A schedule that the user has set also limits the copies and collectives.
  const bool may_add =
      has_own_schedule() || options.overhead_budget() || (run.is_on_cpu && !has_ranks);
  if (context.phase() == Phase::kValidation) {
    run.has_validated = true;
    // A rank may validate alone, so with ranks validation is not examined.
    if (!may_add || has_ranks || context.batch() > 0) return false;
    if (++run.validations <= kValidationsExamined) run.next_exam = 0;
    return std::has_single_bit(run.validations);
  }
  if (!run.first_step) {
    run.first_step = context.step();
    run.evidence.is_resumed = context.step() > options.from_step();
  }
  const int64_t batch = context.step() - *run.first_step;
  // A loop may evaluate between batches without saying so.
  const bool is_training = has_ranks || internal::is_training(context.model());
  const bool has_left_training = std::exchange(run.was_training, is_training) && !is_training &&
                                 ++run.departures <= 2 * kValidationsExamined;
  if ((batch < run.next_exam && !has_left_training) || !(may_add || is_due)) return false;
  run.next_exam = internal::next_exam(batch + 1);
  return true;
}

void HealthCheck::start_batch(Context& context) {
  if (context.phase() == Phase::kTrain) run_->incidents->start_batch();
  const bool is_due = !has_own_schedule() && sampling_.is_due();
  const bool is_exam = wants_exam(context, is_due);
  if (!is_exam && !is_due) return;
  absl::Cleanup on_error = [this] { sampling_.discard(); };  // No end event would come.
  begin_exam(context, is_exam, is_due);
  std::move(on_error).Cancel();
}

void HealthCheck::begin_exam(const Context& context, bool is_exam, bool is_due) {
  Run& run = *run_;
  const std::shared_ptr<internal::Sample> sample = sampling_.open(is_due);
  std::shared_ptr<Examination> exam;
  {
    const internal::VisibleInterceptors hidden(nullptr);
    const internal::Sample::Timing timing(*sample);
    const auto model = std::make_shared<internal::TracedModel>(context.model());
    run.parameters.list(*model, context);
    run.is_on_cpu = std::ranges::all_of(run.parameters.tensors(), [](const at::Tensor& each) {
      return !each.defined() || each.is_cpu();
    });
    exam = std::make_shared<Examination>(run.rule_set, internal::Tracing::of(context, model),
                                         run.parameters, sample);
    const bool trains = exam->phase == Phase::kTrain;
    exam->is_exam = is_exam;
    exam->has_ranks = sampling_.has_ranks();
    exam->is_sample = trains && (has_own_schedule() || is_due);
    if (trains && is_exam) exam->observers = run.parameters.examine(exam, sampling_.has_ranks());
  }
  exam->begin();
  const std::scoped_lock lock(run.rule_set->mutex);
  run.rule_set->current = std::move(exam);
}

void HealthCheck::before_backward(Context& context) {
  if (context.phase() == Phase::kTrain) run_->incidents->non_finite().before_backward();
}

void HealthCheck::after_backward(Context& context) {
  if (context.phase() == Phase::kTrain) run_->incidents->non_finite().after_backward();
}

void HealthCheck::after_step(Context& context) {
  if (context.phase() == Phase::kTrain) return run_->incidents->non_finite().after_step();
  run_->evidence.steps_in_validation = true;
}

void HealthCheck::before_zero_grad(Context& /*context*/) {
  run_->incidents->non_finite().before_zero_grad();
}

void HealthCheck::end_batch(Context& context) {
  internal::FirstError error;
  if (context.phase() == Phase::kTrain)
    error.attempt([&] { run_->incidents->non_finite().end_batch(); });
  const std::shared_ptr<Examination> exam = run_->rule_set->current;
  if (!exam) return error.rethrow();
  exam->is_withdrawn = context.is_withdrawn() || context.record().stream().is_capturing();
  if (exam->is_withdrawn) std::tie(run_->next_exam, run_->validations) = run_->plan_before;
  error.attempt([&] { exam->complete(context.has_loss() ? context.loss() : at::Tensor()); });
  run_->stop();
  sampling_.submit([this, exam](Reducer::Share& share) { conclude(*exam, share.record); });
  error.rethrow();
}

// The exam's measurements have just been handed to those who asked for them.
void HealthCheck::conclude(Examination& exam, StepRecord& record) {
  Run& run = *run_;
  run.evidence.is_sample = exam.is_sample;
  run.evidence.is_exam = exam.is_exam && record.phase == Phase::kTrain;
  if (run.evidence.is_exam) {
    const int64_t since =
        record.step - std::exchange(run.last_exam, record.step).value_or(record.step);
    run.evidence.follows_last_exam = since == 1;
    run.parameters.end_results(since);
    run.evidence.has_rivals |= exam.has_rivals;
    double rate = 0;
    for (const ParameterFacts& each : run.evidence.parameters)
      rate = std::max(rate, each.rate.value_or(0));
    // A rate that changes once an epoch is the same in both exams of a pair.
    if (since != 1) run.evidence.is_warming_up = since > 0 && rate > run.earlier_rate;
    run.earlier_rate = rate;
  }
  judge(record.step);
  record.scalars = exam.take_kept();
  record.findings = take_findings();
}

// Nothing after a non-finite value is blamed on anything else.
void HealthCheck::judge(int64_t step) {
  if (!run_->incidents->non_finite().has_happened()) ask_rules(step);
  run_->evidence.is_exam = run_->evidence.is_sample = false;
}

void HealthCheck::ask_rules(int64_t step) {
  const Context& context = sampling_.context();
  Evidence& evidence = run_->evidence;
  evidence.step = step;
  evidence.steps = step - run_->first_step.value_or(step);
  evidence.metrics = context.record().metrics();
  evidence.has_optimizer = context.has_optimizer();
  evidence.is_full_batch |= context.batches_in_epoch() == 1 ||
                            std::ranges::any_of(context.optimizers(), [](const auto& each) {
                              return internal::is_lbfgs(*each.value);
                            });
  const std::scoped_lock lock(run_->rule_set->mutex);
  run_->rule_set->for_each([&](HealthRule& rule) { rule.judge(evidence); });
}

std::vector<Finding> HealthCheck::take_findings() {
  std::vector<Finding> findings = run_->evidence.take();
  for (const Finding& finding : findings) run_->must_stop |= run_->evidence.stops_the_run(finding);
  return findings;
}

void HealthCheck::report_incidents() {
  run_->incidents->report([this](int64_t step) { ask_rules(step); });
}

void HealthCheck::between_batches(Context& context) {
  Run& run = *run_;
  report_incidents();
  // With ranks, all get the same metrics at the same point.
  if (!run.evidence.empty() && run.evidence.has_found({"non-finite", "loss-spike"}))
    sampling_.report(take_findings());
  const bool is_early = run.first_step && context.step() - *run.first_step <= kFirstBatches;
  if (std::exchange(run.has_validated, false) || is_early)
    judge(std::max<int64_t>(context.step() - 1, 0));
  // A rank may have validated alone. Its findings wait for the next exam, where all ranks judge.
  if (!run.evidence.empty() && !sampling_.has_ranks()) sampling_.report(take_findings());
  // Results may also arrive when someone reads, where the loop would not see a cancellation.
  if (std::exchange(run.must_stop, false)) context.cancel(Cancel::kRun);
}

void HealthCheck::end_run(Context& context) {
  const absl::Cleanup done = [this] { run_ = nullptr; };
  sampling_.end([&] {
    if (!sampling_.has_ranks()) context.metric(Metric::kLoss);  // Brings in the last steps.
    run_->incidents->non_finite().end(/*may_read_weights=*/true);
    report_incidents();
    if (!sampling_.has_ranks() && !context.failed()) run_->parameters.look_once_more();
    run_->evidence.is_last = true;
    judge(std::max<int64_t>(context.step() - 1, 0));
    return take_findings();
  });
}

}  // namespace torchtap
