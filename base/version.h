// The version of torchtap. MODULE.bazel has it too.

#ifndef TORCHTAP_BASE_VERSION_H_
#define TORCHTAP_BASE_VERSION_H_

namespace torchtap::internal {

inline constexpr const char* kVersion = "0.2.0";

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_VERSION_H_
