// Joins the processes of one machine in a Gloo group.

#ifndef TORCHTAP_EXAMPLES_GLOO_GROUP_H_
#define TORCHTAP_EXAMPLES_GLOO_GROUP_H_

#include <chrono>
#include <string>

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace examples {

// They meet through `file`, which must be new. A collective that waits longer than `timeout`
// throws.
inline c10::intrusive_ptr<c10d::Backend> gloo_group(const std::string& file, int rank, int size,
                                                    std::chrono::seconds timeout) {
  const auto options = c10d::ProcessGroupGloo::Options::create(timeout);
  options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname("127.0.0.1"));
  return c10::make_intrusive<c10d::ProcessGroupGloo>(
      c10::make_intrusive<c10d::FileStore>(file, size), rank, size, options);
}

}  // namespace examples

#endif  // TORCHTAP_EXAMPLES_GLOO_GROUP_H_
