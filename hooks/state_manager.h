// One state for each named context, such as the conditional and the unconditional pass of a
// diffusion model, which go through the same hooks.
//
//   tt::StateManager<Memory> states;
//   states.set_context("conditional");
//   states.state().last_input = x;

#ifndef TORCHTAP_HOOKS_STATE_MANAGER_H_
#define TORCHTAP_HOOKS_STATE_MANAGER_H_

#include <functional>
#include <map>
#include <string>
#include <utility>

namespace torchtap {

// Not thread-safe.
template <typename State>
class StateManager {
 public:
  StateManager() : StateManager([] { return State(); }) {}
  explicit StateManager(std::function<State()> make) : make_(std::move(make)) {}

  // The empty name means "default", which is also the context at first.
  void set_context(const std::string& name) { context_ = name.empty() ? "default" : name; }
  const std::string& context() const { return context_; }

  // The current context's state, made on first use. Valid until `reset`.
  State& state() {
    const auto found = states_.find(context_);
    return (found != states_.end() ? found : states_.emplace(context_, make_()).first)->second;
  }

  size_t size() const { return states_.size(); }
  // Drops the states of all contexts.
  void reset() { states_.clear(); }

 private:
  std::function<State()> make_;
  std::string context_ = "default";
  std::map<std::string, State> states_;
};

}  // namespace torchtap

#endif  // TORCHTAP_HOOKS_STATE_MANAGER_H_
