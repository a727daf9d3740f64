// Reads, compares and draws record files: everything in //records. It needs no hooks, and of
// LibTorch only libc10. docs/reports.md is the manual.

#ifndef TORCHTAP_RECORDS_READING_H_
#define TORCHTAP_RECORDS_READING_H_

// IWYU pragma: begin_exports
#include "torchtap/records/compare.h"
#include "torchtap/records/formats/csv.h"
#include "torchtap/records/formats/json_lines.h"
#include "torchtap/records/formats/record_reader.h"
#include "torchtap/records/page/html.h"
#include "torchtap/records/page/runs.h"
#include "torchtap/records/records.h"
// IWYU pragma: end_exports

#endif  // TORCHTAP_RECORDS_READING_H_
