// A run's sinks, and which records go to each.

#ifndef TORCHTAP_CALLBACKS_RUN_RECORD_OUTLETS_H_
#define TORCHTAP_CALLBACKS_RUN_RECORD_OUTLETS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "torchtap/base/forks.h"
#include "torchtap/records/sink.h"

namespace torchtap::internal {

// A sink's owner is the recorder that it was added to, or null for the run. It gets the metrics,
// the settings and its owner's records, or for the run everyone's. A sink with several owners is
// started and finished for each, and gets each record once.
class Outlets {
 public:
  using Sinks = std::vector<std::shared_ptr<Sink>>;

  // Returns the latest of the steps at which they would go on. If one throws, `finish` is still
  // owed.
  int64_t start(const void* owner, const Sinks& sinks, const ModuleTree& tree);
  // Finishes every sink of the owner, and then throws the first error.
  void finish(const void* owner, int64_t next_step);

  // A forked child has none: they are its parent's.
  bool empty() const { return outlets_.empty() || !process_.is_this_one(); }
  void for_each(absl::FunctionRef<void(Sink&)> visit) const;
  // Visits each sink that has not been visited in this way before.
  void for_each_new(absl::FunctionRef<void(Sink&)> visit);
  void write(const void* owner, StepRecord record);
  void write(const std::shared_ptr<const MetricRecord>& record);

 private:
  struct Outlet {
    std::shared_ptr<Sink> sink;
    std::vector<const void*> owners = {};
    bool is_new = true;
  };
  Process process_;
  std::vector<Outlet> outlets_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RUN_RECORD_OUTLETS_H_
