// A State as a file. docs/record-format.md has the bytes.

#ifndef TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_STATE_FILE_H_
#define TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_STATE_FILE_H_

#include <filesystem>

#include <c10/util/Exception.h>

#include "torchtap/callbacks/loop/state.h"

namespace torchtap {

// The file is cut short, or its bytes have changed.
class DamagedCheckpoint : public c10::Error {
 public:
  using Error::Error;
};

// A failure, or a kill, leaves an earlier file of that name whole.
void write_state(const std::filesystem::path& path, const State& state);
// Throws DamagedCheckpoint, or a c10::Error if the file cannot be opened or is of a later version.
State read_state(const std::filesystem::path& path);

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_TRAINING_CHECKPOINTS_STATE_FILE_H_
