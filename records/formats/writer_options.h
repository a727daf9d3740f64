#ifndef TORCHTAP_RECORDS_FORMATS_WRITER_OPTIONS_H_
#define TORCHTAP_RECORDS_FORMATS_WRITER_OPTIONS_H_

#include <chrono>
#include <cstddef>

#include <torch/arg.h>

namespace torchtap {

struct WriterOptions {
  // How long a record may wait before it is written and synced to disk.
  TORCH_ARG(std::chrono::milliseconds, flush_interval) = std::chrono::seconds(1);
  // Training waits when this many records are queued. None is ever dropped.
  TORCH_ARG(size_t, max_queued) = 256;
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_WRITER_OPTIONS_H_
