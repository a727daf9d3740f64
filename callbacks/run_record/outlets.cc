#include "torchtap/callbacks/run_record/outlets.h"

#include <algorithm>
#include <utility>

#include "torchtap/base/first_error.h"

namespace torchtap::internal {

int64_t Outlets::start(const void* owner, const Sinks& sinks, const ModuleTree& tree) {
  int64_t step = 0;
  for (const std::shared_ptr<Sink>& sink : sinks) {
    step = std::max(step, sink->start(tree));
    const auto found = std::ranges::find(outlets_, sink, &Outlet::sink);
    (found == outlets_.end() ? outlets_.emplace_back(sink) : *found).owners.push_back(owner);
  }
  return step;
}

void Outlets::finish(const void* owner, int64_t next_step) {
  if (empty()) return;
  FirstError error;
  for (Outlet& outlet : outlets_) {
    for (size_t owed = std::erase(outlet.owners, owner); owed > 0; --owed) {
      error.attempt([&] { outlet.sink->finish(next_step); });
    }
  }
  std::erase_if(outlets_, [](const Outlet& outlet) { return outlet.owners.empty(); });
  error.rethrow();
}

void Outlets::for_each(absl::FunctionRef<void(Sink&)> visit) const {
  if (empty()) return;
  for (const Outlet& outlet : outlets_) visit(*outlet.sink);
}

void Outlets::for_each_new(absl::FunctionRef<void(Sink&)> visit) {
  for (Outlet& outlet : outlets_) {
    if (std::exchange(outlet.is_new, false)) visit(*outlet.sink);
  }
}

void Outlets::write(const void* owner, StepRecord record) {
  if (empty()) return;
  const auto shared = std::make_shared<const StepRecord>(std::move(record));
  for (const Outlet& outlet : outlets_) {
    const auto wants = [&](const void* each) { return each == owner || each == nullptr; };
    if (std::ranges::any_of(outlet.owners, wants)) outlet.sink->write(shared);
  }
}

void Outlets::write(const std::shared_ptr<const MetricRecord>& record) {
  if (empty()) return;
  for (const Outlet& outlet : outlets_) outlet.sink->write_metrics(record);
}

}  // namespace torchtap::internal
