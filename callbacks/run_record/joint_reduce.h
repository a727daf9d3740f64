// Takes the shares of several recorders through one call of a reducer.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_JOINT_REDUCE_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_JOINT_REDUCE_H_

#include <cstddef>
#include <vector>

#include "torchtap/records/reducer.h"

namespace torchtap::internal {

struct JointShare {
  Reducer::Share* share;
  size_t num_nodes;  // In its recorder's tree.
};

// Replaces each share, and the metrics, with what all ranks give. Precondition: there is a share.
void reduce_jointly(Reducer& ranks, const std::vector<JointShare>& shares,
                    std::vector<MetricRecord>& metrics);

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_JOINT_REDUCE_H_
