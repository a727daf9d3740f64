// The record of one run: its metrics, and the way that every recorder's samples take to the ranks,
// the store and the sinks. docs/architecture.md follows one value along it.
//
// Note [Late metrics]
// A metric that lies on a device, or that other ranks have a part in, would cost a wait on every
// batch. So its record is held back, and travels with the copy and the collective of the next
// sampled batch. It is released without one after kMaxHeldSteps, and before a sink finishes.
// Without ranks it is also released after a validation pass, after kMaxHeldTime, and when someone
// reads. With ranks only the step decides, since every rank must decide alike.
//
// Note [Parcels]
// What leaves the loop together, in one copy from each device, is a parcel: samples, and the
// metrics that were held back. It is delivered at once if nothing of it lies on a device, or if one
// of its recorders must see its values in the same batch. Otherwise it travels while the loop goes
// on, and is delivered at the end of the first batch that finds it arrived, or when someone reads.
// Parcels are delivered in order. A parcel that ranks merge needs a collective, which all must make
// at the same point. So it travels only once they have agreed to that, and is delivered at the end
// of the next training batch, or with the next collective if that comes sooner. Reading does not
// deliver it.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_RUN_RECORD_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_RUN_RECORD_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtap/callbacks/context.h"
#include "torchtap/callbacks/run_record/loop_metrics.h"
#include "torchtap/callbacks/run_record/metric_log.h"
#include "torchtap/callbacks/run_record/outlets.h"
#include "torchtap/callbacks/run_record/sample.h"
#include "torchtap/callbacks/run_record/setup.h"
#include "torchtap/records/records.h"

namespace torchtap::internal {

// A recorder, as its run sees it.
class Contributor {
 public:
  virtual ~Contributor() = default;

  // Stops taking values for the sample.
  virtual void end_sample() = 0;
  virtual void drop_sample() = 0;
  // The distance to the next sample, if this one cost `cost` of the batch's `total` seconds.
  virtual int64_t affordable_interval(double cost, double total) = 0;
  // After a sampled training batch. Without an interval, the one before holds for now.
  virtual void set_interval(std::optional<int64_t> interval) = 0;
  virtual bool may_conclude_late() const = 0;
  // Sees its share of all ranks' values before they are kept, and may change it.
  virtual void conclude(Reducer::Share& share) = 0;
};

// One recorder's part of the store. It outlives the run, and the recorder may start it afresh.
struct Section {
  std::shared_ptr<Store> store;
  std::function<void()> catch_up;  // During a run: delivers what a reader may expect to find.
};

class RunRecord {
 public:
  static constexpr int64_t kMaxHeldSteps = 256;
  static constexpr std::chrono::seconds kMaxHeldTime{5};
  // With more under way, the loop waits for the device.
  static constexpr size_t kMaxParcels = 64;

  RunRecord(Context& context, RecordSetup setup, bool first_step_is_stated);

  // For the loop. `start` comes before the start_run events, and `open` after them. `ending_` comes
  // before a level's end events, and `end_` after them.
  void start();
  void open();
  void begin_batch();
  void ending_batch();
  void end_batch();
  void begin_validation() { close_loose_metrics(); }
  void ending_validation();
  void end_validation();
  void end_run();
  MetricLog& log() { return log_; }
  LoopMetrics& loop_metrics() { return loop_metrics_; }

  // For recorders.
  struct Joining {
    const ModuleTree& tree;
    std::string setup;  // What must be the same on every rank.
    int64_t next_step;  // After the data that it keeps from earlier runs.
    const Outlets::Sinks& sinks;
    std::shared_ptr<Reducer> ranks;  // By default the run's.
    std::shared_ptr<Section> section;
  };
  void join(Contributor& who, const Joining& joining);
  // In place of `join`, so that the other ranks stop too.
  void fail_to_join(const std::shared_ptr<Reducer>& ranks);
  // Delivers all of the recorder's samples. It comes before `leave`.
  void await(const Contributor& who);
  void leave(Contributor& who, std::vector<Finding> findings);
  bool is_merged() const { return setup_.ranks != nullptr; }
  // Fills in the settings that the loop knows.
  std::shared_ptr<Sample> begin_sample(Contributor& who, Sample::Settings settings);
  void drop_sample(Contributor& who);
  // Ends the recorder's sample, if it has one, and keeps it. At the end of the batch, everyone's.
  void commit(Contributor& who);
  // The same, unless that would cost a copy or a collective of its own. It is then kept later.
  void commit_if_free(Contributor& who);
  bool is_free_to_commit(const Contributor& who);

  // For checkpoints. `restart` comes before the first batch, when the step has been set anew: the
  // record is replaced from there on. `barrier` hands every metric to the sinks, and returns a
  // function, for any thread, that waits until they have stored all that they have been given.
  void restart();
  std::function<void()> barrier();
  // Null without ranks.
  Reducer* metric_ranks() const;

  // As `Context::metric`.
  std::optional<double> latest_metric(std::string_view name, Phase phase);
  // Those that have come back so far. Reading them waits for nothing.
  Records metrics() const { return Records(metrics_); }
  // A copy of everything so far.
  Records records();

 private:
  struct Member {
    Contributor* who;
    size_t num_nodes;
    std::shared_ptr<Reducer> ranks;
    std::shared_ptr<Section> section;
    std::shared_ptr<Sample> sample = nullptr;
    bool is_taking = false;
  };
  // See Note [Parcels].
  struct Parcel {
    struct Item {
      Member* member;
      std::shared_ptr<Sample> sample;
      bool is_merged, sets_interval;
      Reducer::Share share = {};
    };
    Collector collector;
    std::vector<Item> items;
    MetricLog::Records metrics;
    Reducer* metric_ranks = nullptr;  // Null if the metrics are not merged.
    bool is_merged = false, is_from_device = false;
  };
  // Which parcels to deliver.
  enum class Due : uint8_t { kArrived, kAll };

  // A rank that is failing cannot count on the others to follow, and a forked child is no rank.
  bool may_use_ranks() const { return !context_.failed() && process_.is_this_one(); }
  Member& member(const Contributor& who);
  void start_outputs(const void* owner, const Joining& joining, Reducer* ranks);
  void stop_taking(Member& member);
  void commit(const std::vector<Member*>& members);
  void add_metrics(Parcel& parcel, Reducer* ranks);
  void post(Parcel parcel, bool may_travel);
  void deliver(Due due, bool with_ranks);
  void deliver(Parcel& parcel);
  void reduce(Parcel& parcel, std::vector<MetricRecord>& metrics);
  void keep(const Member& member, StepRecord record);

  void close_loose_metrics();
  void release_metrics(bool merge, bool may_travel = false);
  void release_metrics_if_due();

  Context& context_;
  RecordSetup setup_;
  const Process process_;
  bool first_step_is_stated_;
  enum class State : uint8_t { kNew, kStarted, kOpen, kEnded } state_ = State::kNew;
  std::optional<ModuleTree> tree_;
  Outlets outlets_;
  std::vector<std::unique_ptr<Member>> members_;
  std::vector<std::shared_ptr<Section>> sections_;  // Also of those that have left.
  std::shared_ptr<Store> metrics_;
  MetricLog log_;
  LoopMetrics loop_metrics_;

  std::shared_ptr<SharedMeasurements> measurements_;  // Of the batch.
  std::deque<Parcel> parcels_;                        // Under way.
  std::recursive_mutex delivery_;                     // Several threads may read at once.
  bool is_delivering_ = false;                        // A recorder that concludes may read.
  bool ranks_let_travel_ = false;
  bool batch_is_ending_ = false;
  bool has_sinks_ = false;      // On any rank.
  double seconds_to_keep_ = 0;  // What the latest samples cost after they had ended.
  int64_t released_at_step_ = 0;
  LoopMetrics::Clock::time_point released_at_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_RUN_RECORD_H_
