#ifndef TORCHTAP_RECORDS_PHASE_H_
#define TORCHTAP_RECORDS_PHASE_H_

#include <cstdint>
#include <string_view>

namespace torchtap {

enum class Phase : uint8_t { kTrain, kValidation };

// For a parameter, kForward is its value and kBackward its gradient.
enum class Direction : uint8_t { kForward, kBackward };

constexpr std::string_view name_of(Phase phase) {
  return phase == Phase::kTrain ? "train" : "validation";
}

constexpr std::string_view name_of(Direction direction) {
  return direction == Direction::kForward ? "forward" : "backward";
}

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_PHASE_H_
