// Pools the sampled batches of one validation pass into one point for each series.

#ifndef TORCHTAP_RECORDS_FORMATS_INTERNAL_POOLED_PASS_H_
#define TORCHTAP_RECORDS_FORMATS_INTERNAL_POOLED_PASS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "torchtap/records/step_record.h"

namespace torchtap::internal {

class PooledPass {
 public:
  // Nothing while it is empty.
  std::optional<int64_t> step() const { return step_; }

  void add(const StepRecord& record) {
    step_ = record.step;
    for (const Summary& one : record.summaries) {
      const auto [entry, is_new] = summaries_[record.fields].try_emplace(one.source, one);
      if (!is_new) entry->second.merge(one);
    }
    for (const auto& [source, value] : record.scalars) {
      auto& [sum, count] = scalars_[source];
      sum += value;
      ++count;
    }
  }

  // Summaries are those of all the batches' values together, and scalars are means.
  std::vector<StepRecord> take() {
    const StepRecord empty = {std::exchange(step_, std::nullopt).value_or(0), Phase::kValidation};
    std::vector<StepRecord> records;
    for (auto& [fields, summaries] : std::exchange(summaries_, {})) {
      records.emplace_back(empty).fields = fields;
      for (auto& [source, summary] : summaries)
        records.back().summaries.push_back(std::move(summary));
    }
    if (records.empty() && !scalars_.empty()) records.push_back(empty);
    for (const auto& [source, total] : std::exchange(scalars_, {}))
      records[0].scalars.push_back({source, total.first / total.second});
    return records;
  }

 private:
  std::optional<int64_t> step_;
  std::map<uint32_t, std::map<Source, Summary>>
      summaries_;  // Recorders may differ in their fields.
  std::map<Source, std::pair<double, int>> scalars_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_FORMATS_INTERNAL_POOLED_PASS_H_
