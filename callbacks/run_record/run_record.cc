#include "torchtap/callbacks/run_record/run_record.h"

#include <algorithm>
#include <utility>

#include "torchtap/base/first_error.h"
#include "torchtap/callbacks/run_record/run_facts.h"
#include "torchtap/records/store.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap::internal {
namespace {

// For the metrics in memory. Sinks get every point.
constexpr size_t kMetricBytes = size_t{2} << 20;
constexpr size_t kMaxValuesOnDevice = 4096;

}  // namespace

RunRecord::RunRecord(Context& context, RecordSetup setup, bool first_step_is_stated)
    : context_(context),
      setup_(std::move(setup)),
      first_step_is_stated_(first_step_is_stated),
      metrics_(std::make_shared<Store>(ModuleTree(), kMetricBytes)),
      loop_metrics_(context, log_) {}

RunRecord::Member& RunRecord::member(const Contributor& who) {
  return **std::ranges::find(members_, &who, &Member::who);
}

// Starting and ending

// If this throws, the caller finishes the owner's sinks.
void RunRecord::start_outputs(const void* owner, const Joining& joining, Reducer* ranks) {
  has_sinks_ |= !joining.sinks.empty();
  int64_t step = joining.next_step;
  FirstError error;
  const bool started = (ranks != nullptr && ranks->rank() != 0) || error.attempt([&] {
    step = std::max(step, outlets_.start(owner, joining.sinks, joining.tree));
  });
  step = first_step_is_stated_ && state_ != State::kOpen ? context_.step()
                                                         : std::max(step, context_.step());
  error.attempt([&] {
    // A rank whose sink has failed says so, and the others stop too.
    if (ranks != nullptr)
      step = ranks->start(started ? joining.setup : "a sink that failed to start", step);
  });
  error.rethrow();
  context_.resume_from(step);
}

void RunRecord::start() {
  metrics_->settings = setup_.settings;
  metrics_->settings.merge(settings_of(context_));
  if (!setup_.sinks.empty()) tree_ = Snapshot(context_.model()).tree;
  start_outputs(
      nullptr,
      {tree_.value_or(ModuleTree()), "the run's record", 0, setup_.sinks, nullptr, nullptr},
      setup_.ranks.get());
  state_ = State::kStarted;
}

// Nothing that is stored is replaced until every callback has agreed to the run.
void RunRecord::open() {
  const bool rewinds = state_ != State::kOpen && first_step_is_stated_;
  if (std::exchange(state_, State::kOpen) != State::kOpen) {
    released_at_step_ = context_.step();
    released_at_ = Sample::Clock::now();
  }
  if (rewinds) {
    for (const auto& section : sections_) section->store->rewind(context_.step());
  }
  outlets_.for_each_new([&](Sink& sink) {
    if (rewinds) sink.rewind(context_.step());
    sink.write_settings(metrics_->settings);
  });
}

void RunRecord::restart() {
  first_step_is_stated_ = true;
  if (state_ != State::kOpen) return;
  released_at_step_ = context_.step();
  for (const auto& section : sections_) section->store->rewind(context_.step());
  outlets_.for_each([&](Sink& sink) { sink.rewind(context_.step()); });
}

std::function<void()> RunRecord::barrier() {
  if (!context_.in_pass()) close_loose_metrics();
  release_metrics(may_use_ranks());
  std::vector<std::function<void()>> waits;
  outlets_.for_each([&](Sink& sink) { waits.push_back(sink.barrier()); });
  return [waits] {
    for (const auto& wait : waits) wait();
  };
}

void RunRecord::join(Contributor& who, const Joining& joining) {
  const std::shared_ptr<Reducer>& ranks = joining.ranks ? joining.ranks : setup_.ranks;
  try {
    if (tree_ && tree_->nodes != joining.tree.nodes) {
      fail_to_join(ranks);
      TORCH_CHECK(false,
                  "The recorder's selection is of other modules than the run's sinks record. ",
                  "Select from the model as it was when the run began, or end the run first.");
    }
    start_outputs(&who, joining, ranks.get());
    if (state_ == State::kOpen) open();
  } catch (...) {
    FirstError().attempt([&] { outlets_.finish(&who, 0); });
    throw;
  }
  members_.push_back(
      std::make_unique<Member>(&who, joining.tree.nodes.size(), ranks, joining.section));
  joining.section->catch_up = [this] { deliver(Due::kAll, false); };
  if (std::ranges::count(sections_, joining.section) == 0) sections_.push_back(joining.section);
}

void RunRecord::fail_to_join(const std::shared_ptr<Reducer>& ranks) {
  if (const auto& waiting = ranks ? ranks : setup_.ranks)
    waiting->start("a selection that failed", 0);
}

void RunRecord::await(const Contributor& who) {
  const Member& own = member(who);
  deliver(Due::kAll, own.ranks != nullptr);
  // One that is not merged may be on this rank alone, and so cannot wait behind a collective.
  for (Parcel& parcel : parcels_) {
    const auto is_own = [&](const Parcel::Item& item) { return item.member == &own; };
    const auto found = std::ranges::find_if(parcel.items, is_own);
    if (found == parcel.items.end()) continue;
    Parcel part;
    part.items.push_back(std::move(*found));
    parcel.items.erase(found);
    if (!process_.is_this_one()) continue;
    parcel.collector.fetch();
    deliver(part);
  }
}

void RunRecord::leave(Contributor& who, std::vector<Finding> findings) {
  const Member& leaving = member(who);
  leaving.section->catch_up = nullptr;
  FirstError error;
  error.attempt([&] {
    if (!context_.in_pass()) close_loose_metrics();
    // A recorder that is not merged may be on this rank alone.
    if (metric_ranks() == nullptr || leaving.ranks) release_metrics(may_use_ranks());
  });
  error.attempt([&] {
    keep(leaving,
         {.step = std::max<int64_t>(context_.step() - 1, 0), .findings = std::move(findings)});
  });
  error.attempt([&] { outlets_.finish(&who, state_ == State::kOpen ? context_.step() : 0); });
  if (leaving.ranks && may_use_ranks()) error.attempt([&] { leaving.ranks->finish(); });
  std::erase_if(members_, [&](const auto& each) { return each->who == &who; });
  error.rethrow();
}

void RunRecord::end_run() {
  FirstError error;
  const bool merges = setup_.ranks && state_ != State::kNew && may_use_ranks();
  error.attempt([&] {
    close_loose_metrics();
    deliver(Due::kAll, true);
    release_metrics(merges);
  });
  log_.end();
  loop_metrics_.stop();
  error.attempt([&] { outlets_.finish(nullptr, state_ == State::kOpen ? context_.step() : 0); });
  if (merges) error.attempt([&] { setup_.ranks->finish(); });
  state_ = State::kEnded;
  setup_ = {};
  error.rethrow();
}

// Metrics. See Note [Late metrics].

void RunRecord::begin_batch() {
  if (!process_.is_this_one()) {
    TORCH_WARN_ONCE(
        "A forked process goes on with its parent's run, but nothing that it records is written. "
        "Start a run of its own.");
  }
  if (context_.phase() == Phase::kTrain) close_loose_metrics();
  log_.next_batch();
  loop_metrics_.begin_batch(setup_.gradient_norm_every.value_or(has_sinks_ ? 1 : 0));
}

void RunRecord::ending_batch() {
  batch_is_ending_ = true;
  for (const auto& each : members_) {
    if (each->sample && each->sample->settings.extra == Sample::Extra::kIfUsed &&
        (each->ranks || each->sample->empty()))
      drop_sample(*each->who);
  }
  loop_metrics_.log_values();
  if (!parcels_.empty()) deliver(Due::kArrived, context_.phase() == Phase::kTrain);
}

void RunRecord::end_batch() {
  batch_is_ending_ = false;
  measurements_ = nullptr;
  loop_metrics_.log_times();
  if (context_.phase() == Phase::kTrain) log_.close(context_.step(), Phase::kTrain);
  release_metrics_if_due();
}

void RunRecord::ending_validation() {
  if (context_.failed()) log_.discard();  // The mean of a part would pass for that of the whole.
  end_validation();
}

void RunRecord::end_validation() {
  log_.close(context_.step(), Phase::kValidation);
  if (metric_ranks() == nullptr) release_metrics(false);
}

// What is logged outside a batch belongs to the step before.
void RunRecord::close_loose_metrics() {
  log_.close(std::max<int64_t>(context_.step() - 1, 0), Phase::kTrain);
}

Reducer* RunRecord::metric_ranks() const {
  if (setup_.ranks) return setup_.ranks.get();
  const auto merged =
      std::ranges::find_if(members_, [](const auto& each) { return each->ranks != nullptr; });
  return merged == members_.end() ? nullptr : (*merged)->ranks.get();
}

void RunRecord::release_metrics_if_due() {
  const size_t on_device = log_.num_on_device();
  const bool is_old = context_.step() - released_at_step_ >= kMaxHeldSteps;
  if (metric_ranks() != nullptr) {
    if (is_old && context_.phase() == Phase::kTrain && may_use_ranks())
      release_metrics(true, /*may_travel=*/true);
  } else if (on_device == 0 || is_old || on_device >= kMaxValuesOnDevice ||
             loop_metrics_.batch_start() - released_at_ >= kMaxHeldTime) {
    release_metrics(false, /*may_travel=*/true);
  }
}

void RunRecord::release_metrics(bool merge, bool may_travel) {
  const std::scoped_lock lock(delivery_);
  if (is_delivering_) return;
  Parcel parcel;
  add_metrics(parcel, merge ? metric_ranks() : nullptr);
  post(std::move(parcel), may_travel);
}

std::optional<double> RunRecord::latest_metric(std::string_view name, Phase phase) {
  if (state_ == State::kOpen) release_metrics(may_use_ranks());
  const Series* series = metrics_->find_metric(name, phase);
  return series == nullptr ? std::nullopt : std::optional(series->points.back().value);
}

Records RunRecord::records() {
  if (state_ == State::kOpen && metric_ranks() == nullptr) release_metrics(false);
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
