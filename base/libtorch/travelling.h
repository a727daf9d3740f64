// State of a thread that goes along to the threads which work for it, as autograd's device threads
// do. LibTorch copies its "debug info" there, and leaves two kinds of it free. See
// Reliance::kEngine.

#ifndef TORCHTAP_BASE_LIBTORCH_TRAVELLING_H_
#define TORCHTAP_BASE_LIBTORCH_TRAVELLING_H_

#include <memory>
#include <utility>

#include <c10/util/ThreadLocalDebugInfo.h>

namespace torchtap::internal {

// `T` derives from c10::DebugInfoBase, and is the only user of its `kSlot`, 0 or 1.
template <typename T, int kSlot>
class Travelling {
 public:
  // The innermost value, or null.
  static T* current() { return static_cast<T*>(c10::ThreadLocalDebugInfo::get(kind())); }

  // For this object's life.
  explicit Travelling(std::shared_ptr<T> value) : guard_(kind(), std::move(value)) {}

  // Inside a hook of an autograd node: until that node is done, whichever way it ends.
  static void set_for_this_node(std::shared_ptr<T> value) {
    c10::ThreadLocalDebugInfo::_push(kind(), std::move(value));
  }

 private:
  static c10::DebugInfoKind kind() {
    return kSlot == 0 ? c10::DebugInfoKind::TEST_INFO : c10::DebugInfoKind::TEST_INFO_2;
  }

  c10::DebugInfoGuard guard_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_LIBTORCH_TRAVELLING_H_
