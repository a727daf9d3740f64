// Makes the writers of tt::watch when the run first has something to write. Until then the run may
// still learn that it is one of several ranks, of which only the first is to touch the folder.

#ifndef TORCHTAP_CALLBACKS_WATCH_INTERNAL_LAZY_SINKS_H_
#define TORCHTAP_CALLBACKS_WATCH_INTERNAL_LAZY_SINKS_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "torchtap/records/sink.h"

namespace torchtap::internal {

// The sinks must not throw.
class LazySinks final : public Sink {
 public:
  using List = std::vector<std::shared_ptr<Sink>>;

  explicit LazySinks(std::function<List()> make) : make_(std::move(make)) {}

  // Those of an earlier run of the same list say where that has ended.
  int64_t start(const ModuleTree& tree) override {
    tree_ = tree;
    int64_t step = 0;
    for (const auto& sink : sinks_) step = std::max(step, sink->start(tree));
    return step;
  }
  void rewind(int64_t step) override {
    for (const auto& sink : made()) sink->rewind(step);
  }
  void write_settings(const RunSettings& settings) override {
    for (const auto& sink : made()) sink->write_settings(settings);
  }
  void write(std::shared_ptr<const StepRecord> record) override {
    for (const auto& sink : sinks_) sink->write(record);
  }
  void write_metrics(const std::shared_ptr<const MetricRecord>& record) override {
    for (const auto& sink : sinks_) sink->write_metrics(record);
  }
  std::function<void()> barrier() override {
    std::vector<std::function<void()>> waits;
    waits.reserve(sinks_.size());
    for (const auto& sink : sinks_) waits.push_back(sink->barrier());
    return [waits] {
      for (const auto& wait : waits) wait();
    };
  }
  double thread_seconds() override {
    double seconds = 0;
    for (const auto& sink : sinks_) seconds += sink->thread_seconds();
    return seconds;
  }
  void note_failure() override {
    for (const auto& sink : sinks_) sink->note_failure();
  }
  void finish(int64_t next_step) override {
    for (const auto& sink : sinks_) sink->finish(next_step);
  }

 private:
  const List& made() {
    if (!make_) return sinks_;
    sinks_ = std::exchange(make_, nullptr)();
    for (const auto& sink : sinks_) sink->start(tree_);
    return sinks_;
  }

  std::function<List()> make_;
  List sinks_;
  ModuleTree tree_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_WATCH_INTERNAL_LAZY_SINKS_H_
