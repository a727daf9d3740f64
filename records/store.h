// Turns step records into series, within a memory limit.

#ifndef TORCHTAP_RECORDS_STORE_H_
#define TORCHTAP_RECORDS_STORE_H_

#include <array>
#include <cstddef>
#include <deque>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "torchtap/records/records.h"

namespace torchtap::internal {

class Store {
 public:
  // Whatever the limit, each series may keep this many points, and each histogram series two.
  static constexpr size_t kMinPoints = 16;

  Store(ModuleTree tree, size_t memory_limit);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  ModuleRecord& module(size_t node);
  void add(const StepRecord& record);

  const ModuleTree& tree() const { return tree_; }
  const std::vector<const ModuleRecord*>& modules() const { return in_order_; }
  const std::vector<Finding>& findings() const { return findings_; }
  size_t bytes() const;

 private:
  using Key = std::tuple<size_t, Direction, Phase, int32_t, std::string>;
  struct Track {
    std::array<Series*, TensorStats::kFields.size()> series = {};
    HistogramSeries* histograms = nullptr;
  };

  Series& new_series(const Source& source, std::string field, Phase phase);
  void add_summary(const StepRecord& record, const Summary& summary);
  void add_histogram(const StepRecord& record, const Summary& summary, Track& track);
  void append(Series& series, const Point& point) const;
  void rebalance();

  ModuleTree tree_;
  size_t memory_limit_;
  std::deque<ModuleRecord> records_;
  std::vector<ModuleRecord*> by_node_;
  std::vector<const ModuleRecord*> in_order_;
  absl::flat_hash_map<Key, Track> tracks_;
  absl::flat_hash_map<Key, Series*> scalars_;
  std::vector<Series*> series_;
  std::vector<HistogramSeries*> histograms_;
  std::vector<Finding> findings_;
  size_t max_points_ = kMinPoints;
  size_t histogram_bytes_ = 0;
};

// Cuts the steps into `buckets` equal ranges, and keeps from each its lowest point, its highest,
// and its first that is marked non-finite. The first and the last point of all stay too.
void thin(std::vector<Point>& points, size_t buckets);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STORE_H_
