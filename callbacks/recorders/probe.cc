#include "torchtap/callbacks/recorders/probe.h"

#include <mutex>
#include <thread>
#include <utility>

#include <c10/core/GradMode.h>

#include "torchtap/base/libtorch/backward_pass.h"

namespace torchtap::internal {

struct Probe::State {
  std::shared_ptr<const std::atomic<int>> suspensions;
  std::mutex mutex;
  std::shared_ptr<Sample> sample;
  std::thread::id loop_thread;
  bool loop_trains = false;
};

Probe::Probe(std::shared_ptr<const std::atomic<int>> suspensions)
    : state_(std::make_shared<State>()) {
  state_->suspensions = std::move(suspensions);
}

std::shared_ptr<Sample> Probe::sample() const {
  const std::scoped_lock lock(state_->mutex);
  // Autograd's own threads have gradients off too, but are inside a backward pass.
  const bool is_stranger = state_->loop_trains &&
                           std::this_thread::get_id() != state_->loop_thread &&
                           !c10::GradMode::is_enabled() && current_backward_pass() < 0;
  const bool is_capturing = state_->sample && state_->sample->is_capturing();
  return *state_->suspensions > 0 || is_stranger || is_capturing ? nullptr : state_->sample;
}

void Probe::set(std::shared_ptr<Sample> sample) const {
  const std::scoped_lock lock(state_->mutex);
  state_->loop_thread = std::this_thread::get_id();
  state_->loop_trains =
      sample && sample->settings.phase == Phase::kTrain && c10::GradMode::is_enabled();
  state_->sample = std::move(sample);
}

}  // namespace torchtap::internal
