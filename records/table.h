// The latest values of some records, as tables.

#ifndef TORCHTAP_RECORDS_TABLE_H_
#define TORCHTAP_RECORDS_TABLE_H_

#include <iosfwd>
#include <string>
#include <vector>

#include "torchtap/base/text_table.h"
#include "torchtap/records/records.h"

namespace torchtap::internal {

// Named fields and metrics, sorted into the two.
struct Fields {
  std::vector<std::string> of_modules, metrics;
};
// Throws, with the nearest names, if one is neither.
Fields find_fields(const Records& records, const std::vector<std::string>& names);

struct Steps {
  int64_t from = INT64_MIN, until = INT64_MAX;
};

// A row for each output and each named tensor, with mean, std, min and max and notes on the rest.
// With fields, a row for each output, with those. A value from before its row's step says its own.
TextTable module_table(const Records& records, const std::vector<std::string>& fields, Phase phase,
                       Steps steps = {});
TextTable metric_table(const Records& records, const std::vector<std::string>& names,
                       Steps steps = {});

// As `operator<<`. With names, it shows only those fields and metrics.
void print_tables(std::ostream& stream, const Records& records,
                  const std::vector<std::string>& names, Phase phase);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_TABLE_H_
