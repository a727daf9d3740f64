// The option `first_step`, which knows whether it was set.

#ifndef TORCHTAP_CALLBACKS_FIRST_STEP_H_
#define TORCHTAP_CALLBACKS_FIRST_STEP_H_

#include <cstdint>

namespace torchtap::internal {

// A run that states its first step starts there, and replaces what its record holds from there on.
// One that states none goes on after the end of its record, or starts at 0.
template <typename Options>
class WithFirstStep {  // NOLINT(bugprone-crtp-constructor-accessibility): options are aggregates.
 public:
  Options& first_step(int64_t step) {
    first_step_ = step;
    stated_ = true;
    return static_cast<Options&>(*this);
  }
  const int64_t& first_step() const noexcept { return first_step_; }
  int64_t& first_step() noexcept { return first_step_; }
  bool states_first_step() const { return stated_ || first_step_ != 0; }

 private:
  int64_t first_step_ = 0;
  bool stated_ = false;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_FIRST_STEP_H_
