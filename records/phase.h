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

// Whether a run that starts at `first_step` replaces what was recorded at `step`. A validation
// pass carries the number of the batch that follows it, so that at `first_step` itself stays.
constexpr bool is_replaced(int64_t step, Phase phase, int64_t first_step) {
  return phase == Phase::kTrain ? step >= first_step : step > first_step;
}

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_PHASE_H_
