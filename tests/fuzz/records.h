// What must hold for any bytes given to the record reader.

#ifndef TORCHTAP_TESTS_FUZZ_RECORDS_H_
#define TORCHTAP_TESTS_FUZZ_RECORDS_H_

#include <memory>
#include <sstream>
#include <string>
#include <string_view>

#include <c10/util/Exception.h>

#include "torchtap/records/formats/codec.h"
#include "torchtap/records/formats/internal/framing.h"
#include "torchtap/records/formats/record_reader.h"
#include "torchtap/records/page/html.h"

namespace torchtap {

// Tries the bytes as a whole file, and, to get past the checksums, as the payload of a header and
// of a step. Returns how many of the three could be drawn. Anything but a refusal is a fault.
inline int check_reader(std::string_view bytes) {
  std::string as_header;
  internal::append_frame(bytes, as_header);
  std::string as_step;
  internal::append_frame(internal::encode(ModuleTree{{{"", "Net"}, {"fc", "Linear", 0, 1}}}),
                         as_step);
  internal::append_frame(bytes, as_step);
  int drawn = 0;
  for (const std::string& file : {std::string(bytes), as_header, as_step}) {
    try {
      const Records records =
          RecordReader(std::make_unique<std::istringstream>(file), "input").load();
      std::ostringstream() << records << to_html(records);
      ++drawn;
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
    }
  }
  return drawn;
}

}  // namespace torchtap

#endif  // TORCHTAP_TESTS_FUZZ_RECORDS_H_
