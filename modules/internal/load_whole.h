// Loads all of a model's tensors from an archive, or none.

#ifndef TORCHTAP_MODULES_INTERNAL_LOAD_WHOLE_H_
#define TORCHTAP_MODULES_INTERNAL_LOAD_WHOLE_H_

#include <torch/serialize/input-archive.h>

#include "absl/functional/function_ref.h"
#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

// Calls `load`, unless the archive does not fit. Either way, an error lists every mismatch and
// leaves the tensors as they were. What only the archive has is a mismatch if `strict` is set, and
// else a warning. Each tensor stays on its device.
void load_whole(Module& model, torch::serialize::InputArchive& archive, bool strict,
                absl::FunctionRef<void()> load);

}  // namespace torchtap::internal

#endif  // TORCHTAP_MODULES_INTERNAL_LOAD_WHOLE_H_
