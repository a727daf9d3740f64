// The page's data: JSON that holds the names, and the series as base64. data.js reads it.
//
// Series come in three packs: the metrics, the modules' lines, and their histograms. A pack has a
// group for each module, or one in all. Numbers are varints, and differences are zigzag-coded.
//
//   group      count, then that many series
//   series     field, flags (1 backward, 2 validation), output, count, then that many points
//   point      16 * the step's difference + 8 if a call follows + 4 if marked non-finite + the form
//              of the value that follows then: 0 as before, 1 varint, 2 float32, 3 float64
//   histogram  the step's difference, call, count, then for each bin its index's difference and
//              its count

#ifndef TORCHTAP_RECORDS_PAGE_INTERNAL_PACKING_H_
#define TORCHTAP_RECORDS_PAGE_INTERNAL_PACKING_H_

#include <cstddef>
#include <string>

#include "torchtap/records/page/html.h"

namespace torchtap::internal {

struct PackedRun {
  std::string json;
  bool is_thinned = false;
  bool has_points = false;
};

// Thins series until it fits into `bytes`, but keeps of each its ends and its extremes. Values are
// never rounded.
PackedRun pack(const NamedRun& run, const PlotOptions& options, size_t bytes);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_PAGE_INTERNAL_PACKING_H_
