// Undoes what `forward` assigns to the members that hold a model's buffers, as in `count = count +
// 1`.

#ifndef TORCHTAP_ACCESSOR_INTERNAL_KEPT_MEMBERS_H_
#define TORCHTAP_ACCESSOR_INTERNAL_KEPT_MEMBERS_H_

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

// No operator sees an assignment. The members of a class that has not declared them are found in
// the object's bytes, by the pointer that they hold. Only one that has changed is ever written to.
class KeptMembers {
 public:
  KeptMembers() = default;
  KeptMembers(const KeptMembers&) = delete;
  KeptMembers& operator=(const KeptMembers&) = delete;
  ~KeptMembers();

  // `bytes` are the whole object's, or empty if the caller does not know them.
  void add(Module& module, absl::Span<std::byte> bytes);

 private:
  std::vector<std::pair<void*, at::Tensor>> members_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_ACCESSOR_INTERNAL_KEPT_MEMBERS_H_
