#include "torchtap/callbacks/recording/run_record.h"

#include <algorithm>
#include <bit>
#include <exception>
#include <utility>

#include "torchtap/base/first_error.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/base/messages.h"
#include "torchtap/callbacks/recording/failures.h"
#include "torchtap/callbacks/recording/internal/shared_measurements.h"
#include "torchtap/records/store.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap::internal {
namespace {

// For the metrics in memory. Sinks get every point.
constexpr size_t kMetricBytes = size_t{2} << 20;

constexpr std::chrono::seconds kWaitAtExit(10);

using With = ResultQueue::With;

// After 64 batches, 128, 256 and so on, and then after every 1,024.
bool is_time_for_overhead(int64_t batches) {
  return batches >= 64 &&
         (batches % 1024 == 0 || std::has_single_bit(static_cast<uint64_t>(batches)));
}

}  // namespace

RunRecord::RunRecord(const Progress& progress, RecordSetup setup, bool replaces)
    : progress_(progress),
      setup_(std::move(setup)),
      replaces_(replaces),
      queue_(progress, log_, *budget_, setup_,
             {[this](MetricRecord record) {
                metrics_->add(record);
                for (const auto& each : listeners_) {
                  if (const auto listener = each.lock()) (*listener)(record);
                }
                open_sinks();
                sinks_.write(std::move(record));
              },
              std::bind_front(&RunRecord::keep, this),
              [this](double share) {
                count_threads();
                return budget_->price_sample(share);
              }}),
      metrics_(std::make_shared<Store>(ModuleTree(), kMetricBytes)) {
  if (failures()) budget_->start_counting();
}

int64_t RunRecord::add_sinks(const std::vector<std::shared_ptr<Sink>>& sinks, const Section* only,
                             const ModuleTree& tree, const std::string& setup, int64_t next_step) {
  has_sinks_ |= !sinks.empty();
  setups_ += setup + "\n";
  const size_t earlier_sinks = sinks_.size();
  FirstError error;
  const bool is_well = error.attempt([&] {
    TORCH_CHECK(!tree_ || tree_->nodes == tree.nodes,
                "The recorder's selection is of other modules than the run's sinks record. ",
                "Select from the model as it was when the run began, or end the run first.");
    if (ranks() == nullptr || ranks()->rank() == 0)
      next_step = std::max(next_step, sinks_.add(sinks, only, tree));
    TORCH_CHECK(state_ != State::kOpen || next_step <= progress_.step,
                "The recorder or its sink has data up to step ", next_step,
                ", but the run is at step ", progress_.step, ". Add it before the run starts.");
  });
  int64_t step =
      replaces_ && state_ != State::kOpen ? progress_.step : std::max(next_step, progress_.step);
  // A rank that has failed says so, and the others stop too.
  if (ranks() != nullptr)
    error.attempt([&] { step = ranks()->start(is_well ? setup : "a failure to start", step); });
  if (!is_well) sinks_.drop_after(earlier_sinks);
  error.rethrow();
  return step;
}

int64_t RunRecord::start(torch::nn::Module& model, RunSettings settings) {
  if (failures()) failures()->forget();
  if (const std::vector<at::Tensor> all = all_parameters(model); !all.empty())
    first_parameter_ = all[0];
  metrics_->settings = setup_.settings;
  metrics_->settings.merge(settings);
  if (!setup_.sinks.empty()) tree_ = Snapshot(model).tree;
  const int64_t step =
      add_sinks(setup_.sinks, nullptr, tree_.value_or(ModuleTree()), "the run's record", 0);
  state_ = State::kStarted;
  return step;
}

int64_t RunRecord::add_section(const std::shared_ptr<Section>& section, const ModuleTree& tree,
                               const std::string& setup, int64_t next_step) {
  const int64_t step = add_sinks(section->sinks, section.get(), tree, setup, next_step);
  section->catch_up = [this] { queue_.catch_up(With::kRequestsOnly); };
  if (std::ranges::count(sections_, section) == 0) sections_.push_back(section);
  return step;
}

int64_t RunRecord::join_ranks(std::shared_ptr<Reducer> ranks) {
  setup_.ranks = std::move(ranks);
  queue_.set_ranks(setup_.ranks.get());
  if (setup_.ranks->rank() != 0) sinks_.drop_after(0);
  return setup_.ranks->start(setups_, progress_.step);
}

void RunRecord::open() {
  state_ = State::kOpen;
  first_step_ = progress_.step;
  if (replaces_) restart();
}

void RunRecord::open_sinks() {
  if (state_ == State::kStarted) first_step_ = progress_.step;  // A callback records as it starts.
  sinks_.open_new([&](Sink& sink) {
    if (replaces_ || first_step_ > 0) sink.rewind(first_step_);
    sink.write_settings(metrics_->settings);
  });
}

void RunRecord::restart() {
  replaces_ = true;
  if (state_ != State::kOpen) return;
  first_step_ = progress_.step;
  for (const auto& section : sections_) section->store->rewind(first_step_);
  sinks_.for_each_open([&](Sink& sink) { sink.rewind(first_step_); });
}

void RunRecord::report_failures() {
  if (!failures() || !failures()->has_news()) return;
  const int64_t step = progress_.in_batch ? progress_.step : progress_.latest_step();
  const ModuleTree& tree = sections_.empty() ? metrics_->tree() : sections_[0]->store->tree();
  const std::scoped_lock lock(queue_.mutex());
  keep({metrics_}, {.step = step, .findings = failures()->report(step, tree)});
}

void RunRecord::report_capture() {
  if (!stream().has_captured() || std::exchange(has_reported_capture_, true)) return;
  const std::string message = c10::str(
      "Step ", progress_.step,
      " is captured in a device graph. Nothing is measured during a capture, and a replay calls no "
      "module, so its layers and its loss are not recorded. Run some steps without the graph to "
      "see "
      "them.");
  failures() ? failures()->print(message) : say(message);
  report({.kind = kNotRecorded,
          .path = "",
          .step = progress_.step,
          .message = message,
          .certainty = Certainty::kCertain});
}

void RunRecord::count_threads() {
  double seconds = 0;
  const std::scoped_lock lock(queue_.mutex());
  sinks_.for_each_open([&](Sink& sink) { seconds += sink.thread_seconds(); });
  budget_->note_thread_seconds(seconds);
}

void RunRecord::log_overhead(int64_t step) {
  if (!failures() || std::exchange(overhead_step_, step) == step) return;
  count_threads();
  log_.log(Metric::kWatchOverhead, budget_->overhead(), 1, MetricLog::From::kRun);
}

RunRecord::Norm RunRecord::gradient_norm_of_batch() {
  if (!setup_.gradient_norm_every && setup_.overhead_budget) {
    return budget_->affords_gradient_norm(*setup_.overhead_budget) ? Norm::kWanted
                                                                   : Norm::kNotAffordable;
  }
  const int64_t every = setup_.gradient_norm_every.value_or(has_sinks_ || failures());
  return every > 0 && progress_.step % every == 0 ? Norm::kWanted : Norm::kNotWanted;
}

void RunRecord::add_setting(const std::string& key, const std::string& value) {
  metrics_->settings[key] = value;
}

void RunRecord::report(Finding finding) {
  const std::scoped_lock lock(queue_.mutex());
  keep({metrics_}, {.step = finding.step, .findings = {std::move(finding)}});
}

void RunRecord::end_run() {
  FirstError error;
  if (state_ != State::kNew) {
    if (state_ == State::kOpen && progress_.step > first_step_)
      log_overhead(progress_.latest_step());
    close_loose_metrics();
    queue_.flush(With::kMetrics);
    error.attempt([&] { queue_.rethrow(); });
    error.attempt([&] { report_failures(); });
  }
  log_.end();
  for (const auto& section : sections_) section->catch_up = nullptr;
  const bool was_started = state_ != State::kNew;
  const bool was_open = std::exchange(state_, State::kEnded) == State::kOpen;
  {
    const std::scoped_lock lock(queue_.mutex());
    if (was_open && !progress_.failed) error.attempt([&] { open_sinks(); });
    error.attempt([&] { sinks_.finish(was_open ? progress_.step : 0, progress_.failed); });
  }
  if (was_started && queue_.can_merge()) {
    error.attempt([&] {
      attempt(failures().get(), "the values of other ranks", [&] { ranks()->finish(); });
    });
  }
  error.attempt([&] { report_failures(); });
  setup_ = {};
  first_parameter_.reset();
  error.rethrow();
}

void RunRecord::end_before_exit(bool closes_scope) {
  // The loop's thread may be waiting for a rank that will never answer.
  const std::unique_lock lock(queue_.mutex(), std::chrono::system_clock::now() + kWaitAtExit);
  if (!lock || state_ != State::kOpen) return;
  if (closes_scope) log_.close(progress_.step, progress_.phase);
  if (!progress_.in_batch && progress_.phase == Phase::kTrain) close_loose_metrics();
  queue_.flush_before_exit();
  report_failures();
  sinks_.finish(progress_.step,
                std::current_exception() || (progress_.in_batch && !progress_.infers_scopes));
  report_failures();
}

void RunRecord::begin_batch(std::chrono::steady_clock::time_point now) {
  if (!process_.is_this_one()) {
    TORCH_WARN_ONCE(
        "A forked process goes on with its parent's run, but nothing that it records is written. "
        "Start a run of its own.");
  }
  if (progress_.phase == Phase::kTrain) close_loose_metrics();
  if (first_parameter_.defined()) stream().set_device(first_parameter_.device());
  stream().follow();
  budget_->begin_batch(now, progress_.phase == Phase::kTrain);
  queue_.begin_batch(now);
}

void RunRecord::send_requests() {
  queue_.send_requests();
  queue_.rethrow();
}

void RunRecord::end_batch() {
  measurements_ = nullptr;
  budget_->end_batch();
  if (progress_.is_withdrawn) return;
  {
    const std::scoped_lock lock(queue_.mutex());
    open_sinks();
  }
  if (progress_.phase == Phase::kTrain && is_time_for_overhead(progress_.step + 1 - first_step_))
    log_overhead(progress_.step);
  // An inferred batch ends at its step. What the loop logs after that still belongs to it.
  if (progress_.phase == Phase::kTrain && !progress_.infers_scopes)
    log_.close(progress_.step, Phase::kTrain);
  queue_.send_metrics_if_due();
  report_capture();
  report_failures();
  queue_.rethrow();
}

void RunRecord::end_validation() {
  if (progress_.is_withdrawn) return;
  if (progress_.failed) log_.discard();  // The mean of a part would pass for that of the whole.
  log_.close(progress_.step, Phase::kValidation);
  if (ranks() == nullptr) queue_.flush(With::kMetrics);
  queue_.rethrow();
}

// Those that were logged outside any batch or validation pass.
void RunRecord::close_loose_metrics() { log_.close(progress_.latest_step(), Phase::kTrain); }

void RunRecord::close_inferred_step() {
  if (progress_.infers_scopes && !progress_.in_batch && progress_.phase == Phase::kTrain)
    close_loose_metrics();
}

std::shared_ptr<Sample> RunRecord::new_sample(Sample::Settings settings) {
  if (!measurements_ && sections_.size() > 1)
    measurements_ = std::make_shared<SharedMeasurements>();
  settings.step = progress_.in_batch ? progress_.step : progress_.latest_step();
  settings.phase = progress_.phase;
  settings.loss_scale = progress_.scale_in_backward();
  settings.budget = budget_;
  return std::make_shared<Sample>(settings, progress_.in_batch ? measurements_ : nullptr);
}

void RunRecord::keep(const Section& section, StepRecord record) {
  if (record.summaries.empty() && record.scalars.empty() && record.findings.empty()) return;
  section.store->add(record);
  open_sinks();
  sinks_.write(section, std::move(record));
}

std::function<void()> RunRecord::barrier() {
  if (!progress_.in_batch && progress_.phase == Phase::kTrain) close_loose_metrics();
  queue_.flush(With::kMetrics);
  queue_.rethrow();
  const std::scoped_lock lock(queue_.mutex());
  open_sinks();
  std::vector<std::function<void()>> waits;
  sinks_.for_each_open([&](Sink& sink) { waits.push_back(sink.barrier()); });
  return [waits] {
    for (const auto& wait : waits) wait();
  };
}

std::optional<double> RunRecord::latest_metric(std::string_view name, Phase phase) {
  close_inferred_step();
  if (state_ == State::kOpen) queue_.flush(With::kMetrics);
  const Series* series = metrics_->find_metric(name, phase);
  return series == nullptr ? std::nullopt : std::optional(series->points.back().value);
}

Records RunRecord::records() {
  close_inferred_step();
  if (state_ == State::kOpen) queue_.catch_up(With::kMetrics);
  const auto all = std::make_shared<Store>(
      sections_.empty() ? tree_.value_or(ModuleTree()) : sections_[0]->store->tree(), SIZE_MAX);
  all->add(*metrics_);
  for (const auto& section : sections_) {
    TORCH_CHECK(
        section->store->tree().nodes == all->tree().nodes,
        "The model changed between the starts of two recorders, so their series do not fit ",
        "into one record. Read each recorder by itself.");
    all->add(*section->store);
  }
  return Records(all);
}

}  // namespace torchtap::internal
