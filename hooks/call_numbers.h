// Numbers the calls of one module, so that what is taken going backward pairs with what was taken
// going forward.

#ifndef TORCHTAP_HOOKS_CALL_NUMBERS_H_
#define TORCHTAP_HOOKS_CALL_NUMBERS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "torchtap/base/libtorch/backward_pass.h"

namespace torchtap {

struct CallNumber {
  int64_t index = 0;
  // A checkpoint is running this call again, in backward, to get its gradients. Its outputs are not
  // new.
  bool is_repeat = false;
};

namespace internal {

// A checkpoint is a custom Function that runs a part of the model without gradients, and again
// inside its node's backward. So the k-th call inside that node repeats the k-th that followed its
// making. Not thread-safe.
class CallNumbers {
 public:
  CallNumber next();

 private:
  std::optional<int64_t> find_repeated();

  int64_t count_ = 0;
  std::vector<std::pair<NodeId, int64_t>> without_gradients_;  // The latest such calls.
  std::pair<int, NodeId> repeating_ = {-1, {}};                // The pass and its node.
  size_t repeated_ = 0;
};

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_HOOKS_CALL_NUMBERS_H_
