#include "torchtap/callbacks/recorders/recorder.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "torchtap/base/first_error.h"
#include "torchtap/base/messages.h"
#include "torchtap/callbacks/recorders/sampler.h"
#include "torchtap/callbacks/run_record/run_record.h"
#include "torchtap/callbacks/state.h"
#include "torchtap/records/store.h"

namespace torchtap {

using internal::Store;

namespace {

uint32_t field_bits(const std::optional<std::vector<std::string>>& names) {
  if (!names) return StepRecord().fields;
  const std::vector<std::string> known(TensorStats::kFields.begin(), TensorStats::kFields.end());
  uint32_t bits = 0;
  for (const std::string& name : *names) {
    const auto found = std::ranges::find(known, name);
    TORCH_CHECK(found != known.end(), "There is no statistic '", name, "'. ",
                internal::nearest_names(name, known));
    bits |= 1U << (found - known.begin());
  }
  return bits;
}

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

// The recorder's state for the length of one run.
class Recorder::Run final : public internal::Contributor {
 public:
  Run(Recorder& recorder, Context& context, Selection chosen)
      : chosen(std::move(chosen)),
        sampler(recorder.options_),
        recorder_(recorder),
        context_(context) {}

  void drop_sample() override {
    hooks.pause();
    recorder_.probe_.set(nullptr);
    sample = nullptr;
    recorder_.drop_sample();
  }

  void end_sample() override {
    hooks.pause();
    const absl::Cleanup done = [this] { recorder_.probe_.set(nullptr); };
    recorder_.end_sample();
    for (const auto& [node, reason] : std::exchange(sample, nullptr)->skipped()) {
      if (skipped.insert(node).second)
        recorder_.skipped_.push_back(
            {chosen.tree().path(node), chosen.tree().nodes[node].type, reason});
    }
  }

  int64_t affordable_interval(double cost, double total) override {
    return sampler.affordable_interval(cost, total);
  }

  void set_interval(std::optional<int64_t> interval) override { sampler.set_interval(interval); }
  bool may_conclude_late() const override { return recorder_.may_conclude_late(); }

  void conclude(Reducer::Share& share) override {
    share.record.fields = recorder_.fields_;
    recorder_.conclude(context_, share);
  }

  Context& context() const { return context_; }

  Selection chosen;
  internal::Sampler sampler;
  HookHandle hooks;
  bool hooks_stale = false, is_scheduled = false;
  std::shared_ptr<Sample> sample;
  std::set<size_t> skipped;

 private:
  Recorder& recorder_;
  Context& context_;
};

Recorder::Recorder(RecorderOptions options)
    : Records(nullptr),
      options_(std::move(options)),
      fields_(field_bits(options_.stats())),
      section_(std::make_shared<internal::Section>()),
      probe_(suspensions_) {
  check(options_);
  use_store({}, {});
}

Recorder::~Recorder() = default;

void Recorder::add_sink(std::shared_ptr<Sink> sink) {
  TORCH_CHECK(sink && !run_, "add_sink needs a sink, and must be called before the run starts.");
  sinks_.push_back(std::move(sink));
}

void Recorder::merge_across(std::shared_ptr<Reducer> ranks) {
  TORCH_CHECK(ranks && !run_,
              "merge_across needs ranks, and must be called before the run starts.");
  ranks_ = std::move(ranks);
  is_merged_ = true;
}

void Recorder::use_store(const ModuleTree& tree, const std::vector<size_t>& nodes) {
  section_->store = std::make_shared<Store>(tree, options_.memory_limit());
  section_->store->catch_up = [weak = std::weak_ptr(section_)] {
    if (const auto section = weak.lock(); section && section->catch_up) section->catch_up();
  };
  for (const size_t node : nodes) section_->store->module(node);
  static_cast<Records&>(*this) = Records(section_->store);
  next_step_ = 0;
}

void Recorder::reset() {
  std::vector<size_t> nodes;
  for (const ModuleRecord& module : *this) {
    if (module.op.empty()) nodes.push_back(module.node);
  }
  use_store(tree(), nodes);
}

Selection Recorder::choose(const Selection& selected) {
  skipped_ = selected.skipped();
  return selected.hookable();
}

Selection Recorder::select_from(torch::nn::Module& model) const {
  Selection selected = internal::select_with(options_.select(), model, options_.tag());
  if (!absl::StripAsciiWhitespace(options_.operators()).empty())
    selected = selected | selected.operators(options_.operators());
  for (size_t i = 0; i < selected.size(); ++i) {
    TORCH_CHECK(selected.op(i).empty() || takes_operators(),
                "This recorder cannot record the operator '", selected[i].path,
                "'. Select modules for it, and give operators to a HookModule.");
  }
  return selected;
}

void Recorder::start_run(Context& context) {
  TORCH_CHECK(!run_, "This recorder is already in a run.");
  internal::RunRecord& record = context.record();
  is_merged_ = ranks_ || record.is_merged();
  const bool goes_on = options_.persistent() && !empty();
  std::unique_ptr<Run> run;
  try {
    run = std::make_unique<Run>(*this, context, choose(select_from(context.model())));
    TORCH_CHECK(!goes_on || tree().nodes == run->chosen.tree().nodes,
                "This persistent recorder holds data of a different model. Use a new recorder.");
    run->hooks = attach(run->chosen);
    run->hooks.pause();
  } catch (...) {
    record.fail_to_join(ranks_);
    throw;
  }
  const Selection& modules = run->chosen;
  record.join(*run, {modules.tree(), setup_text(modules, options_), goes_on ? next_step_ : 0,
                     sinks_, ranks_, section_});
  if (!goes_on) use_store(modules.tree(), {});
  for (size_t i = 0; i < modules.size(); ++i) {
    // An operator is listed once it has been seen.
    if (modules.op(i).empty()) section_->store->module(modules.node(i));
  }
  run_ = std::move(run);
}

void Recorder::reattach_soon() {
  if (run_) run_->hooks_stale = true;
}

Context& Recorder::context() const { return run_->context(); }
const Selection* Recorder::chosen() const { return run_ ? &run_->chosen : nullptr; }

bool Recorder::is_scheduled() const { return run_->is_scheduled; }

void Recorder::open_sample(Context& context, Extra kind, bool is_scheduled) {
  if (std::exchange(run_->hooks_stale, false)) {
    run_->hooks = attach(run_->chosen);
  } else {
    run_->hooks.resume();
  }
  run_->is_scheduled = is_scheduled;
  run_->sample = context.record().begin_sample(
      *run_, {.histograms = options_.histograms(),
              .timed = run_->is_scheduled && options_.overhead_budget(),
              .extra = kind,
              .last_call = last_call_kept_apart(options_, run_->chosen.size()),
              .only_counts = needs_only_counts()});
  probe_.set(run_->sample);
}

void Recorder::sample_again(Context& context, Extra kind) {
  open_sample(context, kind, kind == Extra::kNo);
}

void Recorder::start_batch(Context& context) {
  const bool is_wanted = run_->sampler.wants(context.step(), context.phase(), context.batch());
  if (!insists(context, is_wanted) && !is_wanted) return;
  open_sample(context, Extra::kNo, is_wanted);
  try {
    begin_sample();
  } catch (...) {
    context.record().drop_sample(*run_);  // No end event will come.
    throw;
  }
}

void Recorder::save_state(State& state) const {
  if (run_) state.set("schedule", run_->sampler.save());
}

void Recorder::load_state(const State& state) { run_->sampler.load(state.numbers("schedule")); }

bool Recorder::is_free_to_commit(Context& context) {
  return context.record().is_free_to_commit(*run_);
}

void Recorder::commit(Context& context) { context.record().commit(*run_); }
void Recorder::commit_if_free(Context& context) { context.record().commit_if_free(*run_); }
void Recorder::end_batch(Context& context) { commit(context); }

void Recorder::end_run(Context& context) {
  run_->hooks.remove();
  next_step_ = context.step();
  internal::FirstError error;
  std::vector<Finding> findings;
  error.attempt([&] { context.record().await(*run_); });
  error.attempt([&] { findings = detach(context); });
  error.attempt([&] { context.record().leave(*run_, std::move(findings)); });
  run_.reset();
  error.rethrow();
}

}  // namespace torchtap
