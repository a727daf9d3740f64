// Undoes a swap when it dies.
//
//   {
//     tt::SwapGuard guard = members.scoped_swap({{"fc.weight", w}});
//     if (loss(net->forward(x)) < best) guard.commit();
//   }

#ifndef TORCHTAP_ACCESSOR_SWAP_GUARD_H_
#define TORCHTAP_ACCESSOR_SWAP_GUARD_H_

#include <memory>
#include <vector>

namespace torchtap {
namespace internal {

class Change {
 public:
  virtual ~Change() = default;
  // Trades what the model has for what this object holds. The first call makes the change.
  virtual void exchange() = 0;
  // The last exchange, after which nothing needs to be held.
  virtual void undo() { exchange(); }
  // The objects that it alters. Constant, and safe to ask for from any thread.
  virtual std::vector<const void*> subjects() const = 0;
};

}  // namespace internal

// Guards nest, and may end in any order: the model then holds the latest swap that still lives, or
// what it had before them all. A guard keeps the modules that it changed alive, except a root that
// no shared_ptr owns. A moved-from guard does nothing.
class [[nodiscard("the swap is undone when its guard dies; keep it, or commit() it")]] SwapGuard {
 public:
  SwapGuard() = default;
  // For the swap functions. Makes the change.
  explicit SwapGuard(std::unique_ptr<internal::Change> change);
  SwapGuard(SwapGuard&& other) noexcept = default;
  SwapGuard& operator=(SwapGuard&& other) noexcept;
  ~SwapGuard() { restore(); }

  // Undoes the swap now.
  void restore() noexcept;
  // Keeps the swap. An enclosing guard still restores what it changed.
  void commit() noexcept;

 private:
  std::unique_ptr<internal::Change> change_;
};

}  // namespace torchtap

#endif  // TORCHTAP_ACCESSOR_SWAP_GUARD_H_
