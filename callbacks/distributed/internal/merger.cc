#include "torchtap/callbacks/distributed/internal/merger.h"

#include <cstring>

#include "torchtap/records/formats/codec.h"

namespace torchtap::internal {
namespace {

std::string with_size(const std::string& bytes) {
  const size_t size = bytes.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + bytes;
}

}  // namespace

std::string pack(const StepRecord& record) { return with_size(encode(record)); }

std::string pack(const std::vector<MetricRecord>& records) {
  std::string payload;
  for (const MetricRecord& record : records) payload += with_size(encode(record));
  return payload;
}

void Merger::add(int rank, const StepRecord& record) {
  std::map<Source, int> seen;  // A source may occur more than once, as with retain_graph.
  for (size_t i = 0; i < record.summaries.size(); ++i) {
    const Summary& summary = record.summaries[i];
    if (!summary.stats.all_finite()) non_finite_.emplace(i, std::pair(rank, summary.source));
    auto& all = share_.record.summaries;
    const auto [slot, is_new] =
        summaries_.try_emplace({summary.source, seen[summary.source]++}, all.size());
    if (is_new) {
      all.push_back(summary);
    } else {
      all[slot->second].merge(summary);
    }
  }
  seen.clear();
  for (const Scalar& scalar : record.scalars) {
    auto& all = share_.record.scalars;
    auto [slot, is_new] =
        scalars_.try_emplace({scalar.source, seen[scalar.source]++}, all.size(), 0);
    if (is_new) all.push_back({scalar.source, 0});
    all[slot->second.first].value += scalar.value;
    ++slot->second.second;
  }
}

void Merger::add(const MetricRecord& record, int occurrence) {
  // A validation pass carries the number of the batch after it, so it sorts before that batch.
  Merged& merged = metrics_[{record.step, record.phase == Phase::kTrain, occurrence}];
  merged.record.step = record.step;
  merged.record.phase = record.phase;
  for (const Metric& metric : record.metrics) {
    const auto [slot, is_new] = merged.positions.try_emplace(metric.name, merged.positions.size());
    if (is_new) merged.record.metrics.push_back({metric.name, 0, 0});
    merged.record.metrics[slot->second].merge(metric.value, metric.weight);
  }
}

void Merger::add(int rank, std::string_view payload) {
  std::map<std::pair<int64_t, Phase>, int> seen;  // A step may have several validation passes.
  while (!payload.empty()) {
    size_t size = 0;
    std::memcpy(&size, payload.data(), sizeof(size));
    const Content content = decode(payload.substr(sizeof(size), size), SIZE_MAX);
    payload.remove_prefix(sizeof(size) + size);
    if (const auto* metrics = std::get_if<MetricRecord>(&content)) {
      add(*metrics, seen[{metrics->step, metrics->phase}]++);
    } else {
      add(rank, std::get<StepRecord>(content));
    }
  }
}

std::vector<MetricRecord> Merger::metrics() {
  std::vector<MetricRecord> records;
  records.reserve(metrics_.size());
  for (auto& [key, merged] : metrics_) records.push_back(std::move(merged.record));
  return records;
}

Reducer::Share Merger::finish(const StepRecord& own, int64_t interval) && {
  for (const auto& [key, slot] : scalars_) share_.record.scalars[slot.first].value /= slot.second;
  for (const auto& [position, found] : non_finite_) share_.all_non_finite.push_back(found);
  if (!non_finite_.empty()) share_.first_non_finite = share_.all_non_finite[0];
  share_.metrics = metrics();
  share_.record.step = own.step;
  share_.record.phase = own.phase;
  share_.record.fields = own.fields;
  share_.interval = interval;
  return std::move(share_);
}

}  // namespace torchtap::internal
