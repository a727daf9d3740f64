#include "torchtap/callbacks/run_record/joint_reduce.h"

#include <algorithm>
#include <utility>

namespace torchtap::internal {

void reduce_jointly(Reducer& ranks, const std::vector<JointShare>& shares,
                    std::vector<MetricRecord>& metrics) {
  const StepRecord& first = shares[0].share->record;
  Reducer::Share all = {.record = {first.step, first.phase, first.fields}, .metrics = metrics};
  std::vector<size_t> starts;  // The first node of each recorder's tree.
  size_t start = 0;
  for (const auto& [share, num_nodes] : shares) {
    const auto move_all = [&](auto& from, auto& to) {
      for (auto& value : std::exchange(from, {}))
        to.emplace_back(std::move(value)).source.node += start;
    };
    move_all(share->record.summaries, all.record.summaries);
    move_all(share->record.scalars, all.record.scalars);
    all.interval = std::max(all.interval, share->interval);
    starts.push_back(start);
    start += num_nodes;
  }

  all = ranks.reduce(all);

  // Also gives the source its own node back.
  const auto owner_of = [&](Source& source) -> Reducer::Share& {
    const size_t index = std::ranges::upper_bound(starts, source.node) - starts.begin() - 1;
    source.node -= starts[index];
    return *shares[index].share;
  };
  for (Summary& summary : all.record.summaries) {
    Reducer::Share& owner = owner_of(summary.source);
    owner.record.summaries.push_back(std::move(summary));
  }
  for (Scalar& scalar : all.record.scalars) {
    Reducer::Share& owner = owner_of(scalar.source);
    owner.record.scalars.push_back(std::move(scalar));
  }
  if (all.first_non_finite)
    all.all_non_finite.insert(all.all_non_finite.begin(), *all.first_non_finite);
  for (auto& found : all.all_non_finite) {
    Reducer::Share& owner = owner_of(found.second);
    if (!owner.first_non_finite) owner.first_non_finite = found;
  }
  shares[0].share->record.findings = std::move(all.record.findings);
  for (const JointShare& each : shares) each.share->interval = all.interval;
  // A reducer that knows nothing of metrics returns none, and each rank then keeps its own.
  if (!all.metrics.empty()) metrics = std::move(all.metrics);
}

}  // namespace torchtap::internal
