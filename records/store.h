// Turns records into series, within a memory limit.

#ifndef TORCHTAP_RECORDS_STORE_H_
#define TORCHTAP_RECORDS_STORE_H_

#include <array>
#include <cstddef>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "torchtap/records/records.h"

namespace torchtap::internal {

class Store {
 public:
  // Whatever the limit, each series may keep this many points, and each histogram series two.
  static constexpr size_t kMinPoints = 16;

  Store(ModuleTree tree, size_t memory_limit);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  ModuleRecord& module(size_t node, const std::string& op = "");
  void add(const StepRecord& record);
  void add(const MetricRecord& record);
  // Copies all that another store of the same tree holds.
  void add(const Store& other);
  // Drops the modules' points and the findings from this step on.
  void rewind(int64_t step);

  const ModuleTree& tree() const { return tree_; }
  const std::vector<const ModuleRecord*>& modules() const { return in_order_; }
  const std::vector<Finding>& findings() const { return findings_; }
  const std::deque<Series>& metrics() const { return metrics_; }
  const absl::flat_hash_set<std::string>& fields() const { return fields_; }
  // Both are null if there is none.
  const ModuleRecord* find(std::string_view path) const;
  const Series* find_metric(std::string_view name, Phase phase) const;
  size_t bytes() const;
  bool is_thinned() const {
    return is_thinned_ || module_pool_.is_thinned || metric_pool_.is_thinned;
  }

  RunSettings settings;
  // If set, a reader calls it first. It may add to the store.
  std::function<void()> catch_up;

 private:
  using Key = std::tuple<const ModuleRecord*, Direction, Phase, int32_t, std::string>;
  struct Track {
    std::array<Series*, TensorStats::kFields.size()> series = {};
    HistogramSeries* histograms = nullptr;
  };
  // Series that share a part of the limit equally.
  struct Pool {
    void append(Series& to, const Point& point);
    void share(size_t bytes);

    std::vector<Series*> series;
    size_t max_points = SIZE_MAX;  // Until the first record has shown how many series there are.
    bool is_thinned = false;
  };

  Key key_of(const Source& source, Phase phase);
  Series& metric(const std::string& name, Phase phase);
  Series& new_series(const Source& source, std::string field, Phase phase);
  void add_summary(const StepRecord& record, const Summary& summary);
  void add_histogram(const StepRecord& record, const Summary& summary, Track& track);
  void note_order(const Source& source);
  void thin_histograms();
  void rebalance();

  ModuleTree tree_;
  size_t memory_limit_;
  std::deque<ModuleRecord> records_;
  std::vector<ModuleRecord*> by_node_;
  absl::flat_hash_map<std::pair<size_t, std::string>, ModuleRecord*> operators_;
  std::vector<const ModuleRecord*> in_order_;
  absl::flat_hash_map<Key, Track> tracks_;
  absl::flat_hash_map<Key, Series*> scalars_;
  absl::flat_hash_map<std::string_view, const ModuleRecord*> by_path_;
  absl::flat_hash_set<std::string> fields_;
  std::deque<Series> metrics_;
  absl::flat_hash_map<std::string_view, std::array<Series*, 2>> metrics_by_name_;  // By phase.
  Pool module_pool_, metric_pool_;
  std::vector<HistogramSeries*> histograms_;
  std::vector<Finding> findings_;
  size_t histogram_limit_ = 0;
  size_t histogram_bytes_ = 0;
  size_t calls_in_order_ = 0;
  bool is_thinned_ = false;
};

// Cuts the steps into `buckets` equal ranges, and keeps from each its lowest point, its highest,
// and its first that is marked non-finite. The first and the last point of all stay too.
void thin(std::vector<Point>& points, size_t buckets);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_STORE_H_
