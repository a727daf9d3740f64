#include "torchtap/callbacks/recorders/recorder.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "absl/strings/str_cat.h"
#include "torchtap/base/messages.h"
#include "torchtap/callbacks/recorders/sampler.h"
#include "torchtap/callbacks/run_record/collector.h"
#include "torchtap/records/store.h"
#include "torchtap/tree/resolve.h"

namespace torchtap {

using internal::Collector;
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

}  // namespace

struct Recorder::Run {
  Selection chosen;
  internal::Sampler sampler;
  HookHandle hooks = {};
  bool hooks_stale = false;
  std::vector<std::shared_ptr<Sink>> sinks = {};  // Those that have started.
  Collector::Clock::time_point batch_start = {};
  double seconds_to_keep = 0;  // What the latest sample cost after its collector closed.
};

Recorder::Recorder(RecorderOptions options)
    : Records(nullptr), options_(std::move(options)), fields_(field_bits(options_.stats())) {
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
}

void Recorder::use_store(const ModuleTree& tree, const std::vector<size_t>& nodes) {
  writable_store_ = std::make_shared<Store>(tree, options_.memory_limit());
  for (const size_t node : nodes) writable_store_->module(node);
  static_cast<Records&>(*this) = Records(writable_store_);
  next_step_ = 0;
}

void Recorder::reset() {
  std::vector<size_t> nodes;
  for (const ModuleRecord& module : *this) nodes.push_back(module.node);
  use_store(tree(), nodes);
}

Selection Recorder::select_from(torch::nn::Module& model) const {
  const RecorderOptions::Selector& selector = options_.select();
  if (const auto* sheet = std::get_if<std::string>(&selector)) {
    return select(model, *sheet, SelectOptions().tag(options_.tag()));
  }
  const auto* given = std::get_if<Selection>(&selector);
  Selection selection = given != nullptr ? *given : std::get<2>(selector)(model);
  for (const auto& [path, module] : selection) {
    TORCH_CHECK(internal::find_dotted(model, path) == module, "The selection holds a module at '",
                path,
                "' that the run's model does not. Select from the run's model, as it is now.");
  }
  return selection;
}

Selection Recorder::choose(const Selection& selected) {
  skipped_ = selected.skipped();
  return selected.hookable();
}

// Starts the sinks and the ranks, and returns the step at which they resume.
int64_t Recorder::start_outputs(Run& run, int64_t first_step) {
  std::exception_ptr error;
  std::string setup = setup_text(run.chosen, options_);
  try {
    if (!ranks_ || ranks_->rank() == 0) {
      for (const auto& sink : sinks_) {
        first_step = std::max(first_step, sink->start(run.chosen.tree()));
        run.sinks.push_back(sink);
      }
    }
  } catch (...) {
    error = std::current_exception();
    setup = "a sink that failed to start";  // So that the other ranks stop too.
  }
  try {
    if (ranks_) first_step = ranks_->start(setup, first_step);
  } catch (...) {
    if (!error) error = std::current_exception();
  }
  if (error) std::rethrow_exception(error);
  return first_step;
}

void Recorder::start_run(Context& context) {
  TORCH_CHECK(!run_, "This recorder is already in a run.");
  std::unique_ptr<Run> run;
  try {
    run = std::make_unique<Run>(choose(select_from(context.model())), internal::Sampler(options_));
  } catch (...) {
    // The other ranks are waiting to compare selections.
    if (ranks_) ranks_->start("a selection that failed", 0);
    throw;
  }
  const Selection& modules = run->chosen;
  const bool goes_on = options_.persistent() && !empty();
  TORCH_CHECK(!goes_on || tree().nodes == modules.tree().nodes,
              "This persistent recorder holds data of a different model. Use a new recorder.");
  run->hooks = attach(modules);
  run->hooks.pause();
  try {
    context.resume_from(start_outputs(*run, std::max(context.step(), goes_on ? next_step_ : 0)));
  } catch (...) {
    for (const auto& sink : run->sinks) sink->finish(0);
    throw;
  }
  if (!goes_on) use_store(modules.tree(), {});
  for (size_t i = 0; i < modules.size(); ++i) writable_store_->module(modules.node(i));
  run_ = std::move(run);
}

void Recorder::reattach_soon() {
  if (run_) run_->hooks_stale = true;
}

const Selection* Recorder::chosen() const { return run_ ? &run_->chosen : nullptr; }

std::shared_ptr<Collector> Recorder::collector() const {
  const std::scoped_lock lock(collector_mutex_);
  return suspended() ? nullptr : collector_;
}

void Recorder::start_batch(Context& context) {
  if (!run_->sampler.wants(context.step(), context.phase(), context.batch())) return;
  if (std::exchange(run_->hooks_stale, false)) {
    run_->hooks = attach(run_->chosen);
  } else {
    run_->hooks.resume();
  }
  const bool timed = options_.overhead_budget().has_value();
  if (timed) run_->batch_start = Collector::Clock::now();
  {
    const std::scoped_lock lock(collector_mutex_);
    collector_ = std::make_shared<Collector>(Collector::Settings{
        context.step(), context.phase(), context.loss_scale(), options_.histograms(), timed});
  }
  begin_sample();
}

void Recorder::commit(Context& context) {
  if (!collector_) return;
  run_->hooks.pause();
  end_sample();
  std::unique_lock lock(collector_mutex_);
  const std::shared_ptr<Collector> collected = std::move(collector_);
  lock.unlock();

  Reducer::Share share = {collected->close()};
  share.record.fields = fields_;
  const auto seconds_since = [](Collector::Clock::time_point start) {
    return std::chrono::duration<double>(Collector::Clock::now() - start).count();
  };
  const auto closed_at = Collector::Clock::now();
  const bool training = context.phase() == Phase::kTrain;
  if (collected->settings.timed && training) {
    share.interval =
        run_->sampler.affordable_interval(collected->seconds_spent() + run_->seconds_to_keep,
                                          seconds_since(run_->batch_start) + run_->seconds_to_keep);
  }
  if (ranks_) {
    // A rank that is failing cannot count on the others to reach this step.
    if (context.failed()) return;
    share = ranks_->reduce(share);
  }
  if (training) run_->sampler.set_interval(share.interval);
  conclude(context, share);
  keep(std::move(share.record));
  run_->seconds_to_keep = seconds_since(closed_at);
}

void Recorder::keep(StepRecord record) {
  if (record.summaries.empty() && record.scalars.empty() && record.findings.empty()) return;
  writable_store_->add(record);
  if (run_->sinks.empty()) return;
  const auto shared = std::make_shared<const StepRecord>(std::move(record));
  for (const auto& sink : run_->sinks) sink->write(shared);
}

void Recorder::end_batch(Context& context) { commit(context); }

void Recorder::end_run(Context& context) {
  run_->hooks.remove();
  next_step_ = context.step();
  // Each of these is done even if an earlier one throws.
  std::exception_ptr error;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      if (!error) error = std::current_exception();
    }
  };
  attempt(
      [&] { keep({.step = std::max<int64_t>(next_step_ - 1, 0), .findings = detach(context)}); });
  for (const auto& sink : run_->sinks) attempt([&] { sink->finish(next_step_); });
  if (ranks_ && !context.failed()) attempt([&] { ranks_->finish(); });
  run_.reset();
  if (error) std::rethrow_exception(error);
}

}  // namespace torchtap
