#include "torchtap/callbacks/diagnosis/health_check.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/callbacks/diagnosis/exam_plan.h"
#include "torchtap/callbacks/diagnosis/internal/examination.h"
#include "torchtap/callbacks/diagnosis/internal/findings.h"
#include "torchtap/callbacks/diagnosis/rules/rules.h"
#include "torchtap/callbacks/recorders/parameters.h"
#include "torchtap/callbacks/run_record/run_record.h"
#include "torchtap/callbacks/torch_calls.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

using internal::Examination;

// The first batch of so many validation passes is examined, and the training batch after each.
constexpr int kValidationsExamined = 2;
// Some rules learn something from each of the first batches, examined or not.
constexpr int64_t kFirstBatches = 7;

bool is_never(int64_t /*step*/, Phase /*phase*/) { return false; }

RecorderOptions for_health(RecorderOptions options) {
  if (!options.every() && !options.when() && !options.logarithmic() && !options.overhead_budget())
    options.when(is_never);
  return std::move(options.validation(false).histograms(false));
}

}  // namespace

struct HealthCheck::Run {
  Run(const HealthLimits& limits, const ModuleTree& tree, internal::Findings::Names unselected)
      : evidence(limits, tree, std::move(unselected)), parameters(evidence) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { stop(); }

  std::shared_ptr<Examination> stop() {
    const std::scoped_lock lock(panel->mutex);
    if (panel->current) panel->current->cancel();
    return std::exchange(panel->current, nullptr);
  }

  internal::Findings evidence;
  internal::ParameterHistory parameters;
  std::shared_ptr<internal::Panel> panel = std::make_shared<internal::Panel>();
  std::deque<std::shared_ptr<Examination>> awaited;
  std::optional<int64_t> first_step, last_exam;
  int64_t next_exam = 0;
  int validations = 0;
  bool has_own_schedule = false, is_on_cpu = true;
  bool has_validated = false, was_training = true;
  bool wants_exam = false, must_stop = false;
};

HealthCheck::HealthCheck(RecorderOptions options, const HealthLimits& limits)
    : Recorder(for_health(std::move(options))), limits_(limits) {
  TORCH_CHECK(limits.window() >= 1 && limits.gradient_ratio() > 1,
              "A health check needs a window of at least 1, and a gradient_ratio above 1.");
}

HealthCheck::~HealthCheck() = default;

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
  const auto* when = options().when().target<decltype(&is_never)>();
  run_->has_own_schedule = when != nullptr && *when == is_never;
  run_->evidence.window =
      run_->has_own_schedule && limits_.window() == HealthLimits().window() ? 5 : limits_.window();
  run_->panel->rules = internal::stock_rules(limits_);
  for (const auto& [kind, make] : limits_.rules) run_->panel->rules.push_back(make());
  // Operators and parameters can be examined in a model that has no hookable module.
  const bool names_modules = std::holds_alternative<std::string>(options().select()) &&
                             std::get<std::string>(options().select()) != "*";
  return Recorder::choose(names_modules ? selected : selected.allow_empty());
}

HookHandle HealthCheck::attach(const Selection& chosen) {
  std::set<size_t> layers;
  for (const auto& parameter : internal::parameters_in(chosen)) layers.insert(parameter.node);
  return on_each(chosen, register_forward_hook, [&](size_t node) {
    return [node, probe = probe(), panel = run_->panel, is_layer = layers.contains(node),
            place = Place{chosen.tree().path(node), chosen.tree().nodes[node].type}](Call& call) {
      if (!probe.sample()) return;
      const std::scoped_lock lock(panel->mutex);
      if (panel->current) panel->current->on_call(node, place, is_layer, call);
    };
  });
}

bool HealthCheck::insists(Context& context, bool is_scheduled) {
  Run& run = *run_;
  run.wants_exam = false;
  if (context.step() < options().from_step() || context.step() >= options().until_step())
    return false;
  // A schedule that the user has set also limits the copies and collectives.
  const bool may_add =
      run.has_own_schedule || options().overhead_budget() || (run.is_on_cpu && !has_ranks());
  if (context.phase() == Phase::kValidation) {
    run.has_validated = true;
    // A rank may validate alone.
    run.wants_exam = may_add && !has_ranks() && context.batch() == 0 &&
                     ++run.validations <= kValidationsExamined;
    if (run.wants_exam) run.next_exam = 0;
    return run.wants_exam;
  }
  if (!run.first_step) {
    run.first_step = context.step();
    run.evidence.is_resumed = context.step() > options().from_step();
  }
  const int64_t batch = context.step() - *run.first_step;
  // A loop may evaluate between batches without saying so.
  const bool is_training = has_ranks() || internal::is_training(context.model());
  const bool has_left_training = std::exchange(run.was_training, is_training) && !is_training &&
                                 ++run.validations <= 2 * kValidationsExamined;
  run.wants_exam = (batch >= run.next_exam || has_left_training) && (may_add || is_scheduled);
  if (run.wants_exam) run.next_exam = internal::next_exam(batch + 1);
  return run.wants_exam || (!run.evidence.empty() && !has_ranks());
}

void HealthCheck::begin_sample() {
  Run& run = *run_;
  const std::shared_ptr<Sample> sample = collector();
  if (!sample || !(run.wants_exam || is_scheduled())) return;
  std::shared_ptr<Examination> exam;
  {
    const internal::VisibleWatches hidden(nullptr);
    const Sample::Timing timing(*sample);
    const auto model = std::make_shared<internal::TracedModel>(context().model());
    run.parameters.list(*model, context());
    run.is_on_cpu = std::ranges::all_of(run.parameters.tensors(), [](const at::Tensor& each) {
      return !each.defined() || each.is_cpu();
    });
    exam = std::make_shared<Examination>(run.panel, model, run.parameters, sample);
    const bool trains = exam->phase == Phase::kTrain;
    exam->is_exam = run.wants_exam;
    exam->is_sample = trains && (run.has_own_schedule || is_scheduled());
    if (trains && exam->is_exam) exam->watches = run.parameters.examine(exam, has_ranks());
  }
  exam->open();
  const std::scoped_lock lock(run.panel->mutex);
  run.panel->current = std::move(exam);
}

void HealthCheck::end_sample() {
  const std::shared_ptr<Examination> exam = run_->panel->current;
  if (!exam) return;
  const absl::Cleanup stop = [this] { run_->stop(); };
  exam->end(context().has_loss() ? context().loss() : at::Tensor());
  run_->awaited.push_back(exam);
}

void HealthCheck::drop_sample() { run_->stop(); }

void HealthCheck::judge(Context& context) {
  Evidence& evidence = run_->evidence;
  evidence.steps = evidence.step - run_->first_step.value_or(evidence.step);
  evidence.metrics = context.record().metrics();
  evidence.has_optimizer = context.has_optimizer();
  evidence.is_full_batch |= context.batches_in_epoch() == 1 ||
                            std::ranges::any_of(context.optimizers(), [](const auto& each) {
                              return internal::is_lbfgs(*each.value);
                            });
  const std::scoped_lock lock(run_->panel->mutex);
  for (const auto& rule : run_->panel->rules) rule->judge(evidence);
  evidence.is_exam = evidence.is_sample = false;
}

void HealthCheck::conclude(Context& context, Reducer::Share& share) {
  Run& run = *run_;
  StepRecord& record = share.record;
  while (!run.awaited.empty() && run.awaited.front()->step < record.step) run.awaited.pop_front();
  if (!run.awaited.empty() && run.awaited.front()->step == record.step &&
      run.awaited.front()->phase == record.phase) {
    const std::shared_ptr<Examination> exam = std::move(run.awaited.front());
    run.awaited.pop_front();
    const std::scoped_lock lock(run.panel->mutex);
    run.parameters.begin_results();
    exam->deliver(record);
    run.evidence.step = record.step;
    run.evidence.is_sample = exam->is_sample;
    run.evidence.is_exam = exam->is_exam && record.phase == Phase::kTrain;
    if (run.evidence.is_exam) {
      const int64_t since =
          record.step - std::exchange(run.last_exam, record.step).value_or(record.step);
      run.evidence.follows_last_exam = since == 1;
      run.parameters.end_results(since);
    }
    judge(context);
  }
  record.summaries.clear();
  for (Finding& finding : run.evidence.take()) {
    run.must_stop |= run.evidence.stops_the_run(finding);
    record.findings.push_back(std::move(finding));
  }
}

// A sample may also be concluded between batches, where the loop would not see a cancellation.
void HealthCheck::end_batch(Context& context) {
  commit(context);
  if (std::exchange(run_->must_stop, false)) context.cancel(Cancel::kRun);
}

void HealthCheck::between_batches(Context& context) {
  Run& run = *run_;
  const bool is_early = run.first_step && context.step() - *run.first_step <= kFirstBatches;
  if (!std::exchange(run.has_validated, false) && !is_early) return;
  run.evidence.step = std::max<int64_t>(context.step() - 1, 0);
  judge(context);
}

std::vector<Finding> HealthCheck::detach(Context& context) {
  const absl::Cleanup done = [this] { run_ = nullptr; };
  run_->stop();
  if (!has_ranks() && !context.failed()) run_->parameters.look_once_more();
  run_->evidence.step = std::max<int64_t>(context.step() - 1, 0);
  run_->evidence.is_last = true;
  judge(context);
  return run_->evidence.take();
}

}  // namespace torchtap
