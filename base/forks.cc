#include "torchtap/base/forks.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "absl/base/no_destructor.h"

namespace torchtap::internal {
namespace {

constinit std::atomic<int> forks = 0;  // Between the first process and this one.
constinit std::mutex mutex;

std::vector<int>& descriptors() {
  static absl::NoDestructor<std::vector<int>> descriptors;
  static const int registered = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                                               [] {
                                                 ++forks;
                                                 for (const int descriptor : *descriptors)
                                                   close(descriptor);
                                                 descriptors->clear();
                                                 mutex.unlock();
                                               });
  static_cast<void>(registered);
  return *descriptors;
}

}  // namespace

Process::Process() : forks_(forks) { descriptors(); }

bool Process::is_this_one() const { return forks_ == forks; }

int open_unshared(const std::filesystem::path& path, int flags) {
  std::vector<int>& all = descriptors();
  const std::scoped_lock lock(mutex);
  all.reserve(all.size() + 1);
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor >= 0) all.push_back(descriptor);
  return descriptor;
}

void close_unshared(int descriptor) {
  const std::scoped_lock lock(mutex);
  std::erase(descriptors(), descriptor);
  close(descriptor);
}

}  // namespace torchtap::internal
