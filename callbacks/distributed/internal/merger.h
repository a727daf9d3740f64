// Adds up the ranks' records in rank order, so that every rank gets the same bits.

#ifndef TORCHTAP_CALLBACKS_DISTRIBUTED_INTERNAL_MERGER_H_
#define TORCHTAP_CALLBACKS_DISTRIBUTED_INTERNAL_MERGER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "torchtap/records/reducer.h"

namespace torchtap::internal {

// A rank's payload is any number of these, one after the other.
std::string pack(const StepRecord& record);
std::string pack(const std::vector<MetricRecord>& records);

class Merger {
 public:
  void add(int rank, std::string_view payload);

  // Call one of the two, once.
  std::vector<MetricRecord> metrics();
  Reducer::Share finish(const StepRecord& own, int64_t interval) &&;

 private:
  void add(int rank, const StepRecord& record);
  void add(const MetricRecord& record, int occurrence);

  struct Merged {
    MetricRecord record;
    std::map<std::string, size_t> positions;
  };

  std::map<std::tuple<int64_t, bool, int>, Merged> metrics_;
  Reducer::Share share_;
  std::multimap<size_t, std::pair<int, Source>> non_finite_;  // By position.
  std::map<std::pair<Source, int>, size_t> summaries_;
  std::map<std::pair<Source, int>, std::pair<size_t, int>> scalars_;  // Position, and ranks.
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_DISTRIBUTED_INTERNAL_MERGER_H_
