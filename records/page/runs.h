// Loads several runs for one page.
//
//   std::cout << tt::overlay_html(tt::load_runs({"baseline", "wider"}));

#ifndef TORCHTAP_RECORDS_PAGE_RUNS_H_
#define TORCHTAP_RECORDS_PAGE_RUNS_H_

#include <filesystem>
#include <vector>

#include "torchtap/records/compare.h"
#include "torchtap/records/page/html.h"

namespace torchtap {

// Each path is a record file or a run's folder. Each run after the first gets the point where it
// diverges from that, as `first_divergence` finds it.
std::vector<NamedRun> load_runs(const std::vector<std::filesystem::path>& paths,
                                double tolerance = 1e-6);

namespace internal {

// It also gives the damage of each file that has some.
std::vector<NamedRun> load_runs(const std::vector<std::filesystem::path>& paths,
                                const ValueFilter& filter, double tolerance,
                                std::vector<Damage>& damages);

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_PAGE_RUNS_H_
