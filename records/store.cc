#include "torchtap/records/store.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "torchtap/tree/operator_path.h"

namespace torchtap::internal {
namespace {

template <typename Element>
size_t bucket_of(const Element& point, const std::vector<Element>& all, size_t buckets) {
  const auto offset = [&](const Element& p) { return static_cast<double>(p.step - all[0].step); };
  const auto count = static_cast<double>(buckets);
  const double bucket = offset(point) / (std::max(offset(all.back()), 0.0) + 1) * count;
  return static_cast<size_t>(std::clamp(bucket, 0.0, count - 1));
}

// Allows for the spare capacity of the vector that holds it.
size_t bytes_of(const HistogramPoint& point) {
  return (2 * sizeof(point)) + (point.histogram.bins.capacity() * sizeof(Histogram::Bin));
}

// Halves a series, evenly over its steps, and keeps the last.
void halve(std::vector<HistogramPoint>& points) {
  if (points.size() <= 2) return;
  std::vector<HistogramPoint> kept;
  std::vector<bool> taken((points.size() - 1) / 2);
  for (size_t i = 0; i + 1 < points.size(); ++i) {
    const size_t bucket = bucket_of(points[i], points, taken.size());
    if (!taken[bucket]) kept.push_back(std::move(points[i]));
    taken[bucket] = true;
  }
  kept.push_back(std::move(points.back()));
  points = std::move(kept);
}

}  // namespace

void thin(std::vector<Point>& points, size_t buckets) {
  if (points.size() <= 2) return;
  struct Kept {
    const Point *low = nullptr, *high = nullptr, *non_finite = nullptr;
  };
  std::vector<Kept> kept(buckets);
  for (const Point& point : points) {
    Kept& k = kept[bucket_of(point, points, buckets)];
    if (point.non_finite && k.non_finite == nullptr) k.non_finite = &point;
    if (!std::isfinite(point.value)) continue;
    if (k.low == nullptr || point.value < k.low->value) k.low = &point;
    if (k.high == nullptr || point.value > k.high->value) k.high = &point;
  }
  std::vector<bool> stays(points.size());
  stays.front() = stays.back() = true;
  for (const Kept& k : kept) {
    for (const Point* point : {k.low, k.high, k.non_finite}) {
      if (point != nullptr) stays[point - points.data()] = true;
    }
  }
  size_t size = 0;
  for (size_t i = 0; i < points.size(); ++i) {
    if (stays[i]) points[size++] = points[i];
  }
  points.resize(size);
}

Store::Store(ModuleTree tree, size_t memory_limit)
    : tree_(std::move(tree)), memory_limit_(memory_limit), by_node_(tree_.nodes.size()) {}

ModuleRecord& Store::module(size_t node, const std::string& op) {
  ModuleRecord*& record = op.empty() ? by_node_.at(node) : operators_[{node, op}];
  if (record == nullptr) {
    record = &records_.emplace_back(ModuleRecord{.path = operator_path(tree_.path(node), op),
                                                 .type = op.empty() ? tree_.nodes[node].type : op,
                                                 .node = node,
                                                 .op = op});
    const auto place = [](const ModuleRecord* each) {
      return std::pair(each->node, !each->op.empty());
    };
    in_order_.insert(std::ranges::upper_bound(in_order_, place(record), {}, place), record);
    by_path_.emplace(record->path, record);
  }
  return *record;
}

Store::Key Store::key_of(const Source& source, Phase phase) {
  return {&module(source.node, source.op), source.direction, phase, source.output, source.name};
}

Series& Store::new_series(const Source& source, std::string field, Phase phase) {
  fields_.insert(field);
  return *module_pool_.series.emplace_back(
      &module(source.node, source.op)
           .series.emplace_back(Series{source.direction, std::move(field), phase, source.output}));
}

const ModuleRecord* Store::find(std::string_view path) const {
  const auto found = by_path_.find(path);
  return found == by_path_.end() ? nullptr : found->second;
}

const Series* Store::find_metric(std::string_view name, Phase phase) const {
  const auto found = metrics_by_name_.find(name);
  return found == metrics_by_name_.end() ? nullptr : found->second[static_cast<size_t>(phase)];
}

Series& Store::metric(const std::string& name, Phase phase) {
  if (const Series* found = find_metric(name, phase)) return const_cast<Series&>(*found);
  Series& series = metrics_.emplace_back(Series{Direction::kForward, name, phase, 0});
  metrics_by_name_[series.field][static_cast<size_t>(phase)] = &series;
  return *metric_pool_.series.emplace_back(&series);
}

void Store::Pool::append(Series& to, const Point& point) {
  std::vector<Point>& points = to.points;
  is_thinned |= points.size() >= max_points;
  if (points.size() >= max_points) thin(points, max_points / 5);
  if (points.size() == points.capacity()) {
    points.reserve(std::min(max_points, (2 * points.size()) + 4));
  }
  points.push_back(point);
}

void Store::Pool::share(size_t bytes) {
  const size_t each = bytes / sizeof(Point) / std::max<size_t>(series.size(), 1);
  // Most new series leave the quotient as it was, which keeps adding them linear.
  const size_t before = std::exchange(max_points, std::max(kMinPoints, each));
  if (before <= max_points) return;
  for (Series* one : series) {
    if (one->points.capacity() <= max_points) continue;
    is_thinned |= one->points.size() > max_points;
    if (one->points.size() > max_points) thin(one->points, max_points / 5);
    one->points.shrink_to_fit();
  }
}

// Metrics get a quarter of the limit, or all if there is nothing else. Histograms get half of the
// rest.
void Store::rebalance() {
  const size_t for_metrics = records_.empty() ? memory_limit_ : memory_limit_ / 4;
  const size_t rest = memory_limit_ - (metrics_.empty() ? 0 : for_metrics);
  histogram_limit_ = histograms_.empty() ? 0 : rest / 2;
  if (!metrics_.empty()) metric_pool_.share(for_metrics);
  if (!module_pool_.series.empty()) module_pool_.share(rest - histogram_limit_);
}

void Store::add_histogram(const StepRecord& record, const Summary& summary, Track& track) {
  const Source& source = summary.source;
  if (track.histograms == nullptr) {
    track.histograms = histograms_.emplace_back(
        &module(source.node, source.op)
             .histograms.emplace_back(
                 HistogramSeries{source.direction, source.name, record.phase, source.output}));
  }
  histogram_bytes_ +=
      bytes_of(track.histograms->points.emplace_back(record.step, source.call, *summary.histogram));
}

void Store::note_order(const Source& source) {
  if (source.direction != Direction::kForward) return;
  std::vector<size_t>& order = module(source.node, source.op).order;
  if (std::cmp_equal(source.call, order.size())) order.push_back(calls_in_order_++);
}

void Store::add_summary(const StepRecord& record, const Summary& summary) {
  const Source& source = summary.source;
  Track& track = tracks_[key_of(source, record.phase)];
  if (source.name.empty()) note_order(source);
  const auto values = summary.stats.values();
  for (size_t i = 0; i < values.size(); ++i) {
    if ((record.fields >> i & 1) == 0) continue;
    Series*& series = track.series[i];
    if (series == nullptr) series = &new_series(source, summary.field(i), record.phase);
    module_pool_.append(
        *series, {record.step, values[i], source.call, record.phase, !summary.stats.all_finite()});
  }
  if (summary.histogram) add_histogram(record, summary, track);
}

void Store::add(const StepRecord& record) {
  const auto count = [&] { return module_pool_.series.size() + histograms_.size(); };
  const size_t before = count();
  for (const Summary& summary : record.summaries) add_summary(record, summary);
  for (const auto& [source, value] : record.scalars) {
    if (source.name == "seconds") note_order(source);
    Series*& series = scalars_[key_of(source, record.phase)];
    if (series == nullptr) series = &new_series(source, source.name, record.phase);
    module_pool_.append(*series,
                        {record.step, value, source.call, record.phase, !std::isfinite(value)});
  }
  findings_.insert(findings_.end(), record.findings.begin(), record.findings.end());
  if (count() != before) rebalance();
  if (histogram_bytes_ > histogram_limit_) thin_histograms();
}

void Store::thin_histograms() {
  histogram_bytes_ = 0;
  for (HistogramSeries* series : histograms_) {
    is_thinned_ |= series->points.size() > 2;
    halve(series->points);
    for (const HistogramPoint& point : series->points) histogram_bytes_ += bytes_of(point);
  }
}

void Store::add(const MetricRecord& record) {
  const size_t before = metrics_.size();
  for (const auto& [name, value, weight] : record.metrics) {
    metric_pool_.append(metric(name, record.phase),
                        {record.step, value, 0, record.phase, !std::isfinite(value)});
  }
  if (metrics_.size() != before) rebalance();
}

void Store::add(const Store& other) {
  for (const ModuleRecord& theirs : other.records_) {
    ModuleRecord& ours = module(theirs.node, theirs.op);
    if (ours.order.empty()) ours.order = theirs.order;
    for (const Series& series : theirs.series) {
      module_pool_.series.push_back(&ours.series.emplace_back(series));
    }
    for (const HistogramSeries& series : theirs.histograms) ours.histograms.push_back(series);
  }
  for (const Series& series : other.metrics_)
    metric(series.field, series.phase).points = series.points;
  fields_.insert(other.fields_.begin(), other.fields_.end());
  findings_.insert(findings_.end(), other.findings_.begin(), other.findings_.end());
  std::ranges::stable_sort(findings_, {}, &Finding::step);
  histogram_bytes_ += other.histogram_bytes_;
  is_thinned_ |= other.is_thinned();
  settings.insert(other.settings.begin(), other.settings.end());
}

void Store::rewind(int64_t step) {
  const auto drop = [step](auto& series) {
    std::erase_if(series.points,
                  [&](const auto& point) { return is_replaced(point.step, series.phase, step); });
  };
  for (Series* series : module_pool_.series) drop(*series);
  for (HistogramSeries* series : histograms_) drop(*series);
  std::erase_if(findings_, [&](const Finding& finding) { return finding.step >= step; });
}

size_t Store::bytes() const {
  size_t total = histogram_bytes_;
  for (const Pool* pool : {&module_pool_, &metric_pool_}) {
    for (const Series* series : pool->series) total += series->points.capacity() * sizeof(Point);
  }
  return total;
}

}  // namespace torchtap::internal
