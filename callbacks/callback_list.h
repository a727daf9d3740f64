// Owns callbacks, and starts the runs that drive them.
//
//   tt::CallbackList callbacks;
//   auto& watch = callbacks.add<tt::HookModule>(tt::HookModuleOptions().select("Linear"));
//   auto run = callbacks.run(*net);

#ifndef TORCHTAP_CALLBACKS_CALLBACK_LIST_H_
#define TORCHTAP_CALLBACKS_CALLBACK_LIST_H_

#include <cstddef>
#include <exception>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "torchtap/callbacks/callback.h"
#include "torchtap/callbacks/scopes.h"

namespace torchtap {

// Not thread-safe. Callbacks may be added and removed during a run, also inside an event, where
// the change takes effect when that event is over. One that joins gets start_run, and then takes
// part from the next batch. One that leaves gets the end events that it is owed.
class CallbackList {
 public:
  CallbackList() = default;
  CallbackList(CallbackList&&) noexcept = default;
  CallbackList& operator=(CallbackList&&) noexcept = default;

  // Builds a callback that is named after its class, with "_2", "_3"... if that name is taken.
  // The reference is valid until the callback is removed.
  template <typename T, typename... Args>
  T& add(Args&&... args) {
    auto callback = std::make_shared<T>(std::forward<Args>(args)...);
    add(unused_name(typeid(T)), callback);
    return *callback;
  }
  // Throws if the name is taken.
  void add(const std::string& name, std::shared_ptr<Callback> callback);

  // Both throw if there is no callback of that name.
  Callback& at(const std::string& name) const;
  std::shared_ptr<Callback> remove(const std::string& name);

  // In the order in which they run.
  std::vector<std::string> names() const;
  size_t size() const { return roster_->members->size(); }

  // Suspends all the callbacks that are there now, until the result dies.
  [[nodiscard]] std::vector<Callback::Suspension> suspend();

  // Fires start_run now, and end_run when the scope dies. The model must outlive the scope.
  RunScope run(torch::nn::Module& model, const RunOptions& options = {});

  // Errors from end events that could not be thrown, because another was under way.
  const std::vector<std::exception_ptr>& suppressed_errors() const {
    return roster_->suppressed_errors;
  }

 private:
  std::string unused_name(const std::type_info& type) const;
  std::shared_ptr<internal::Member> find(const std::string& name) const;

  std::shared_ptr<internal::Roster> roster_ = std::make_shared<internal::Roster>();
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_CALLBACK_LIST_H_
