// The part of RunRecord that takes samples from the recorders to the sinks. See Note [Parcels].

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/base/first_error.h"
#include "torchtap/callbacks/run_record/joint_reduce.h"
#include "torchtap/callbacks/run_record/measurements.h"
#include "torchtap/callbacks/run_record/run_record.h"
#include "torchtap/records/store.h"

namespace torchtap::internal {
namespace {

// A rank whose parcel came from a device adds this to the metrics, so that all ranks learn of it.
// A loop cannot log it, since it is blank.
constexpr const char* kFromDevice = " ";

double seconds_since(Sample::Clock::time_point start) {
  return std::chrono::duration<double>(Sample::Clock::now() - start).count();
}

}  // namespace

std::shared_ptr<Sample> RunRecord::begin_sample(Contributor& who, Sample::Settings settings) {
  if (!measurements_ && members_.size() > 1) measurements_ = std::make_shared<SharedMeasurements>();
  settings.step = context_.step();
  settings.phase = context_.phase();
  settings.loss_scale = context_.loss_scale();
  Member& taker = member(who);
  taker.is_taking = true;
  return taker.sample = std::make_shared<Sample>(settings, measurements_);
}

void RunRecord::drop_sample(Contributor& who) {
  Member& own = member(who);
  own.sample = nullptr;
  own.is_taking = false;
  who.drop_sample();
}

void RunRecord::stop_taking(Member& member) {
  if (std::exchange(member.is_taking, false)) member.who->end_sample();
}

void RunRecord::commit(Contributor& who) {
  std::vector<Member*> sampled;
  for (const auto& each : members_) {
    if (each->sample && (batch_is_ending_ || each->who == &who)) sampled.push_back(each.get());
  }
  if (!sampled.empty()) commit(sampled);
}

void RunRecord::commit_if_free(Contributor& who) {
  Member& own = member(who);
  if (!own.sample) return;
  stop_taking(own);
  if (is_free_to_commit(who)) commit(who);
}

bool RunRecord::is_free_to_commit(const Contributor& who) {
  const Member& own = member(who);
  const bool is_alone = std::ranges::count_if(members_, [](const auto& each) {
                          return each->sample != nullptr;
                        }) == 1;
  // Every rank must answer alike, whatever its own sample holds.
  if (own.ranks ? !ranks_let_travel_ : !own.sample->is_on_device()) return is_alone || !own.ranks;
  return is_alone && !who.may_conclude_late();
}

void RunRecord::commit(const std::vector<Member*>& members) {
  FirstError error;
  Parcel parcel;
  double cost = std::exchange(seconds_to_keep_, 0);
  const double kept_before = cost;
  bool may_travel = true;
  Reducer* ranks = nullptr;
  for (Member* each : members) {
    error.attempt([&] { stop_taking(*each); });
    const std::shared_ptr<Sample> sample = std::move(each->sample);
    const bool is_merged = each->ranks && sample->settings.extra != Sample::Extra::kLocal;
    may_travel &= each->who->may_conclude_late();
    cost += sample->seconds_spent();
    Collector dropped;
    const bool is_dropped = each->ranks && !may_use_ranks();
    sample->close(is_dropped ? dropped : parcel.collector);
    if (is_dropped) continue;
    parcel.items.push_back(
        {each, sample, is_merged, sample->settings.timed && context_.phase() == Phase::kTrain});
    parcel.is_merged |= is_merged;
    if (is_merged && each->ranks->group() == metric_ranks()->group()) ranks = metric_ranks();
  }
  const double total = seconds_since(loop_metrics_.batch_start()) + kept_before;
  for (Parcel::Item& item : parcel.items) {
    if (!item.sets_interval) continue;
    // Recorders that have a budget and sample the same batch share it, and so stay in step.
    item.share.interval = item.member->who->affordable_interval(cost, total);
  }
  if (ranks != nullptr ||
      (metric_ranks() == nullptr && (!parcel.collector.empty() || log_.num_on_device() == 0)))
    add_metrics(parcel, ranks);
  error.attempt([&] { post(std::move(parcel), may_travel); });
  error.rethrow();
}

void RunRecord::add_metrics(Parcel& parcel, Reducer* ranks) {
  released_at_step_ = context_.step();
  released_at_ = loop_metrics_.batch_start();
  log_.read_with(parcel.collector);
  parcel.metrics = log_.take();
  parcel.metric_ranks = ranks;
  parcel.is_merged |= ranks != nullptr;
}

void RunRecord::post(Parcel parcel, bool may_travel) {
  const auto start = Sample::Clock::now();
  const bool has_samples = !parcel.items.empty();
  const bool is_merged = parcel.is_merged;
  parcel.is_from_device = !parcel.collector.empty();
  const bool travels =
      may_travel && (is_merged ? ranks_let_travel_ : parcel.is_from_device || !parcels_.empty());
  for (Parcel::Item& item : parcel.items) {
    if (!item.sets_interval || (item.is_merged && !travels)) continue;
    item.member->who->set_interval(item.is_merged ? std::nullopt
                                                  : std::optional(item.share.interval));
  }
  parcel.collector.send();
  if (has_samples) seconds_to_keep_ += seconds_since(start);
  FirstError error;
  if (travels) {
    // A validation pass has no training batch that would deliver them.
    if (is_merged && context_.phase() != Phase::kTrain)
      error.attempt([&] { deliver(Due::kAll, true); });
    parcels_.push_back(std::move(parcel));
  } else {
    error.attempt([&] { deliver(Due::kAll, is_merged); });
    error.attempt([&] { deliver(parcel); });
  }
  error.rethrow();
}

void RunRecord::deliver(Due due, bool with_ranks) {
  const std::scoped_lock lock(delivery_);
  if (is_delivering_ || !process_.is_this_one()) return;
  FirstError error;
  while (!parcels_.empty()) {
    const auto is_merged = [](const Parcel& each) { return each.is_merged; };
    if (parcels_[0].is_merged && !with_ranks) break;
    const bool must = due == Due::kAll || parcels_.size() > kMaxParcels ||
                      (with_ranks && std::ranges::any_of(parcels_, is_merged));
    if (!must && !parcels_[0].collector.has_arrived()) break;
    Parcel parcel = std::move(parcels_[0]);
    parcels_.pop_front();
    error.attempt([&] { deliver(parcel); });
  }
  error.rethrow();
}

void RunRecord::deliver(Parcel& parcel) {
  const std::scoped_lock lock(delivery_);
  const auto start = Sample::Clock::now();
  const absl::Cleanup done = [&, outer = std::exchange(is_delivering_, true)] {
    is_delivering_ = outer;
    if (!parcel.items.empty()) seconds_to_keep_ += seconds_since(start);
  };
  parcel.collector.fetch();
  for (Parcel::Item& item : parcel.items) item.share.record = item.sample->take();
  std::vector<MetricRecord> metrics = MetricLog::settle(parcel.metrics);
  FirstError error;
  // Where the ranks fail, this one keeps its own metrics, so that its record has every step.
  if (!parcel.is_merged || !may_use_ranks() || !error.attempt([&] { reduce(parcel, metrics); }))
    std::erase_if(parcel.items, [](const Parcel::Item& item) { return item.is_merged; });
  error.attempt([&] {
    for (MetricRecord& record : metrics) {
      metrics_->add(record);
      outlets_.write(std::make_shared<const MetricRecord>(std::move(record)));
    }
  });
  for (Parcel::Item& item : parcel.items) {
    error.attempt([&] {
      if (item.sets_interval && item.is_merged) item.member->who->set_interval(item.share.interval);
      item.member->who->conclude(item.share);
      keep(*item.member, std::move(item.share.record));
    });
  }
  error.rethrow();
}

// One collective for each group of ranks, which is to say one.
void RunRecord::reduce(Parcel& parcel, std::vector<MetricRecord>& metrics) {
  const absl::Cleanup take_out_the_sign = [&] {
    for (MetricRecord& record : metrics) {
      ranks_let_travel_ |=
          std::erase_if(record.metrics, [](const Metric& m) { return m.name == kFromDevice; }) > 0;
    }
    std::erase_if(metrics, [](const MetricRecord& record) { return record.metrics.empty(); });
  };
  if (parcel.metric_ranks != nullptr && parcel.is_from_device && !ranks_let_travel_)
    metrics.push_back({.step = context_.step(), .metrics = {{kFromDevice, 1, 1}}});
  if (parcel.items.empty()) metrics = parcel.metric_ranks->reduce_metrics(metrics);
  std::vector<const void*> done;
  for (const Parcel::Item& first : parcel.items) {
    if (!first.is_merged || std::ranges::count(done, first.member->ranks->group()) > 0) continue;
    const void* group = done.emplace_back(first.member->ranks->group());
    std::vector<JointShare> shares;
    for (Parcel::Item& item : parcel.items) {
      if (item.is_merged && item.member->ranks->group() == group)
        shares.push_back({&item.share, item.member->num_nodes});
    }
    std::vector<MetricRecord> none;
    const bool has_metrics =
        parcel.metric_ranks != nullptr && parcel.metric_ranks->group() == group;
    reduce_jointly(*first.member->ranks, shares, has_metrics ? metrics : none);
  }
}

void RunRecord::keep(const Member& member, StepRecord record) {
  if (record.summaries.empty() && record.scalars.empty() && record.findings.empty()) return;
  member.section->store->add(record);
  outlets_.write(member.who, std::move(record));
}

}  // namespace torchtap::internal
