// See Reliance::kFreeDispatchKey and Reliance::kOperatorKey.

#ifndef TORCHTAP_BASE_LIBTORCH_DISPATCH_KEY_H_
#define TORCHTAP_BASE_LIBTORCH_DISPATCH_KEY_H_

#include <c10/core/DispatchKey.h>

namespace torchtap::internal {

inline constexpr c10::DispatchKey kSubstitutionKey = c10::DispatchKey::TESTING_ONLY_GenericMode;
inline constexpr c10::DispatchKey kOperatorKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_LIBTORCH_DISPATCH_KEY_H_
