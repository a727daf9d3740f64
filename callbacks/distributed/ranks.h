// Merges a run's record across the ranks of a job, into that of the global batch.
//
//   callbacks.merge_across(tt::ranks_of(backend));
//
// Each sampled batch takes one allgather, however many recorders there are, and a second when the
// record has outgrown the buffer. Every rank gets the merged series, and only rank 0 writes.
// Metrics become weighted means, and users' scalars plain means. Ranks that differ in their
// selection, schedule or step all throw.
//
// DataParallel does this by itself. Collectives are matched by their order, so give it a backend
// that no other thread uses.

#ifndef TORCHTAP_CALLBACKS_DISTRIBUTED_RANKS_H_
#define TORCHTAP_CALLBACKS_DISTRIBUTED_RANKS_H_

#include <memory>

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include "torchtap/records/reducer.h"
#include "torchtap/records/sink.h"

namespace c10d {
class Backend;
}  // namespace c10d

namespace torchtap {

// `device` is where the backend wants its tensors. For NCCL the default is the current GPU.
//
// With Gloo a dead rank gives an error. For that, SIGPIPE gets an empty handler unless the program
// handles it. With NCCL, its watchdog ends the process instead.
std::shared_ptr<Reducer> ranks_of(const c10::intrusive_ptr<c10d::Backend>& backend,
                                  c10::Device device = c10::kCPU);

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_DISTRIBUTED_RANKS_H_
