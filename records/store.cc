#include "torchtap/records/store.h"

#include <algorithm>
#include <cmath>
#include <utility>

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

ModuleRecord& Store::module(size_t node) {
  ModuleRecord*& record = by_node_.at(node);
  if (record == nullptr) {
    record = &records_.emplace_back(ModuleRecord{tree_.path(node), tree_.nodes[node].type, node});
    in_order_.insert(std::ranges::upper_bound(in_order_, node, {}, &ModuleRecord::node), record);
  }
  return *record;
}

Series& Store::new_series(const Source& source, std::string field, Phase phase) {
  return *series_.emplace_back(
      &module(source.node)
           .series.emplace_back(Series{source.direction, std::move(field), phase, source.output}));
}

void Store::append(Series& series, const Point& point) const {
  std::vector<Point>& points = series.points;
  if (points.size() >= max_points_) thin(points, max_points_ / 5);
  if (points.size() == points.capacity()) {
    points.reserve(std::min(max_points_, (2 * points.size()) + 4));
  }
  points.push_back(point);
}

// Shares the limit equally among the series, after half for histograms if there are any.
void Store::rebalance() {
  const size_t budget = histograms_.empty() ? memory_limit_ : memory_limit_ / 2;
  max_points_ = std::max(kMinPoints, budget / sizeof(Point) / std::max<size_t>(series_.size(), 1));
  for (Series* series : series_) {
    if (series->points.capacity() <= max_points_) continue;
    if (series->points.size() > max_points_) thin(series->points, max_points_ / 5);
    series->points.shrink_to_fit();
  }
}

void Store::add_histogram(const StepRecord& record, const Summary& summary, Track& track) {
  const Source& source = summary.source;
  if (track.histograms == nullptr) {
    track.histograms = histograms_.emplace_back(
        &module(source.node)
             .histograms.emplace_back(
                 HistogramSeries{source.direction, source.name, record.phase, source.output}));
  }
  histogram_bytes_ +=
      bytes_of(track.histograms->points.emplace_back(record.step, source.call, *summary.histogram));
}

void Store::add_summary(const StepRecord& record, const Summary& summary) {
  const Source& source = summary.source;
  Track& track = tracks_[{source.node, source.direction, record.phase, source.output, source.name}];
  const auto values = summary.stats.values();
  for (size_t i = 0; i < values.size(); ++i) {
    if ((record.fields >> i & 1) == 0) continue;
    Series*& series = track.series[i];
    if (series == nullptr) series = &new_series(source, summary.field(i), record.phase);
    append(*series,
           {record.step, values[i], source.call, record.phase, !summary.stats.all_finite()});
  }
  if (summary.histogram) add_histogram(record, summary, track);
}

void Store::add(const StepRecord& record) {
  const size_t series_before = series_.size() + histograms_.size();
  for (const Summary& summary : record.summaries) add_summary(record, summary);
  for (const auto& [source, value] : record.scalars) {
    Series*& series =
        scalars_[{source.node, source.direction, record.phase, source.output, source.name}];
    if (series == nullptr) series = &new_series(source, source.name, record.phase);
    append(*series, {record.step, value, source.call, record.phase, !std::isfinite(value)});
  }
  findings_.insert(findings_.end(), record.findings.begin(), record.findings.end());

  if (series_.size() + histograms_.size() != series_before) rebalance();
  if (histogram_bytes_ > memory_limit_ / 2) {
    histogram_bytes_ = 0;
    for (HistogramSeries* series : histograms_) {
      halve(series->points);
      for (const HistogramPoint& point : series->points) histogram_bytes_ += bytes_of(point);
    }
  }
}

size_t Store::bytes() const {
  size_t total = histogram_bytes_;
  for (const Series* series : series_) total += series->points.capacity() * sizeof(Point);
  return total;
}

}  // namespace torchtap::internal
