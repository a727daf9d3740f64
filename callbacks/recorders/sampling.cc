#include "torchtap/callbacks/recorders/sampling.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "torchtap/base/first_error.h"
#include "torchtap/callbacks/loop/state.h"
#include "torchtap/callbacks/recording/run_record.h"
#include "torchtap/records/store.h"

namespace torchtap::internal {
namespace {

void check(const RecorderOptions& options) {
  TORCH_CHECK(options.every().value_or(1) >= 1, "every must be at least 1.");
  TORCH_CHECK(options.from_step() < options.until_step(), "The window from step ",
              options.from_step(), " until step ", options.until_step(), " is empty.");
  TORCH_CHECK(options.logarithmic().value_or(2) > 1, "The logarithmic factor must be above 1.");
  const double budget = options.overhead_budget().value_or(1);
  TORCH_CHECK(budget > 0 && budget <= 1,
              "overhead_budget is a share above 0 and at most 1, such "
              "as 0.01 for 1%, and not ",
              budget, ".");
  if (const auto* sheet = std::get_if<std::string>(&options.select())) Sheet{*sheet};
}

// What must be the same on every rank, one item a line.
std::string setup_text(const Selection& chosen, const RecorderOptions& options) {
  std::string text =
      absl::StrCat("every ", options.every().value_or(0), ", steps ", options.from_step(), " to ",
                   options.until_step(), ", logarithmic ", options.logarithmic().value_or(0),
                   ", validation ", options.validation(), ", histograms ", options.histograms());
  for (size_t i = 0; i < chosen.size(); ++i) {
    absl::StrAppend(&text, "\n", chosen.tree().nodes[chosen.node(i)].type, " at '", chosen[i].path,
                    "', node ", chosen.node(i));
  }
  return text;
}

// One batch may take about half of the memory limit.
int32_t last_call_kept_apart(const RecorderOptions& options, size_t modules) {
  const size_t bytes_for_a_call = options.histograms() ? 12000 : 1200;  // Forward and backward.
  const size_t calls = options.memory_limit() / 2 / std::max<size_t>(modules, 1) / bytes_for_a_call;
  return static_cast<int32_t>(std::clamp<size_t>(calls, 8, size_t{1} << 30));
}

}  // namespace

Sampling::Sampling(const Callback& owner, RecordSection& section, RecorderOptions options)
    : owner_(owner), section_(section), options_(std::move(options)), probe_(owner.suspensions_) {
  check(options_);
}

Selection Sampling::select_from(torch::nn::Module& model, bool takes_operators) const {
  Selection selected = select_with(options_.select(), model, options_.tag());
  if (!absl::StripAsciiWhitespace(options_.operators()).empty())
    selected = selected | selected.operators(options_.operators());
  for (size_t i = 0; i < selected.size(); ++i) {
    TORCH_CHECK(selected.op(i).empty() || takes_operators,
                "This recorder cannot record the operator '", selected[i].path,
                "'. Select modules for it, and give operators to a HookModule.");
  }
  return selected;
}

Selection Sampling::hookable_in(const Selection& selected) {
  section_.skipped_ = selected.skipped();
  return selected.hookable();
}

void Sampling::start(Context& context, bool takes_operators,
                     absl::FunctionRef<Selection(const Selection&)> choose,
                     absl::FunctionRef<HookHandle(const Selection&)> attach) {
  TORCH_CHECK(!run_, "This recorder is already in a run.");
  RunRecord& record = context.record();
  if (options_.overhead_budget()) record.budget()->start_counting();
  const bool goes_on = options_.persistent() && !section_.empty();
  std::shared_ptr<Run> run;
  try {
    run = std::make_shared<Run>(
        Run{context, choose(select_from(context.model(), takes_operators)), Sampler(options_)});
    TORCH_CHECK(!goes_on || section_.tree().nodes == run->chosen.tree().nodes,
                "This persistent recorder holds data of a different model. Use a new recorder.");
    attempt(failures().get(), "any layer", [&] { run->hooks = attach(run->chosen); });
    run->hooks.pause();
  } catch (...) {
    // The other ranks are waiting in `add_section`, and must stop too.
    if (record.ranks() != nullptr) record.ranks()->start("a selection that failed", 0);
    throw;
  }
  const Selection& modules = run->chosen;
  section_.section_->failures = failures();
  context.resume_from(record.add_section(section_.section_, modules.tree(),
                                         setup_text(modules, options_),
                                         goes_on ? section_.next_step_ : 0));
  if (!goes_on) section_.use_new_store(modules.tree());
  for (size_t i = 0; i < modules.size(); ++i) {
    // An operator is listed once it has been seen.
    if (modules.op(i).empty()) section_.section_->store->module(modules.node(i));
  }
  run_ = std::move(run);
}

void Sampling::end(absl::FunctionRef<std::vector<Finding>()> last_findings) {
  run_->hooks.remove();
  section_.next_step_ = context().step();
  FirstError error;
  error.attempt([&] { context().record().flush(); });
  error.attempt([&] {
    report(last_findings());
    context().record().flush();
  });
  section_.section_->catch_up = nullptr;
  run_ = nullptr;
  error.rethrow();
}

bool Sampling::has_ranks() const { return context().record().ranks() != nullptr; }

bool Sampling::is_due() {
  const Context& now = context();
  const bool is_extra = options_.overhead_budget() && now.record().wants_sample();
  return !now.is_late_batch() && !now.record().stream().is_capturing() &&
         run_->sampler.wants(now.step(), now.phase(), now.batch(), is_extra);
}

// A recorder of the user's own counts only if it has a budget.
Budget::Account Sampling::account(bool was_due) const {
  if (was_due && options_.overhead_budget()) return Budget::kSamples;
  return failures() ? Budget::kRest : Budget::kTraining;
}

std::shared_ptr<Sample> Sampling::open(bool was_due, bool only_counts) {
  run_->hooks.resume();
  sample_ = context().record().new_sample(
      {.histograms = options_.histograms(),
       .account = account(was_due),
       .last_call = last_call_kept_apart(options_, run_->chosen.size()),
       .only_counts = only_counts,
       .failures = failures()});
  probe_.set(sample_);
  return sample_;
}

void Sampling::discard() {
  run_->hooks.pause();
  probe_.set(nullptr);
  sample_ = nullptr;
}

void Sampling::submit(Then then, bool is_urgent) {
  const std::shared_ptr<Sample> sample = sample_;
  discard();
  if (context().is_withdrawn() || sample->is_capturing()) return;
  const ModuleTree& tree = run_->chosen.tree();
  for (const auto& [node, reason] : sample->skipped()) {
    if (run_->skipped.insert(node).second)
      section_.skipped_.push_back({tree.path(node), tree.nodes[node].type, reason});
  }
  const bool has_budget =
      sample->settings.account == Budget::kSamples && sample->settings.phase == Phase::kTrain;
  context().record().submit(
      {.section = section_.section_,
       .sample = sample,
       .then =
           [run = run_, has_budget, then = std::move(then)](auto& share) {
             if (has_budget) run->sampler.note_cost(share.interval);
             then(share);
           },
       .overhead_budget = has_budget ? options_.overhead_budget() : std::nullopt,
       .is_urgent = is_urgent});
}

std::shared_ptr<Sample> Sampling::new_follow_up() const {
  return context().record().new_sample({.histograms = options_.histograms(),
                                        .account = account(/*was_due=*/true),
                                        .failures = failures()});
}

void Sampling::submit_follow_up(std::shared_ptr<Sample> sample, Then then) const {
  context().record().submit({.section = section_.section_,
                             .sample = std::move(sample),
                             .then = std::move(then),
                             .is_local = true});
}

void Sampling::report(std::vector<Finding> findings) const {
  if (findings.empty()) return;
  StepRecord record = {.step = std::max<int64_t>(context().step() - 1, 0),
                       .findings = std::move(findings)};
  context().record().submit(
      {.section = section_.section_, .share = {std::move(record)}, .is_local = true});
}

void Sampling::save(State& state) const {
  if (run_) state.set("schedule", run_->sampler.save());
}

void Sampling::load(const State& state) { run_->sampler.load(state.numbers("schedule")); }

}  // namespace torchtap::internal
