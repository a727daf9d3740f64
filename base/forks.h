// Keeps a forked child away from what belongs to its parent.

#ifndef TORCHTAP_BASE_FORKS_H_
#define TORCHTAP_BASE_FORKS_H_

#include <filesystem>

namespace torchtap::internal {

// The process that made this object.
class Process {
 public:
  Process();
  // False in a child that has inherited the object. It costs no system call.
  bool is_this_one() const;

 private:
  int forks_;
};

// As `open` and `close`, for a descriptor that a forked child closes at once, and so holds no lock
// through.
int open_unshared(const std::filesystem::path& path, int flags);
void close_unshared(int descriptor);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_FORKS_H_
