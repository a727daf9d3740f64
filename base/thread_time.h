#ifndef TORCHTAP_BASE_THREAD_TIME_H_
#define TORCHTAP_BASE_THREAD_TIME_H_

#include <pthread.h>

#include <ctime>
#include <thread>

namespace torchtap::internal {

// The processor time that the thread has used, or 0 once it has ended.
inline double processor_seconds_of(std::thread& thread) {
  clockid_t clock = {};
  timespec time = {};
  if (pthread_getcpuclockid(thread.native_handle(), &clock) == 0) clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_THREAD_TIME_H_
