// Owns callbacks, and starts the runs that drive them.
//
//   tt::CallbackList callbacks;
//   auto& layers = callbacks.add<tt::HookModule>(tt::HookModuleOptions().select("Linear"));
//   auto run = callbacks.run(*net);

#ifndef TORCHTAP_CALLBACKS_LOOP_CALLBACK_LIST_H_
#define TORCHTAP_CALLBACKS_LOOP_CALLBACK_LIST_H_

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "torchtap/callbacks/loop/callback.h"
#include "torchtap/callbacks/loop/scopes.h"
#include "torchtap/records/records.h"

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
  size_t size() const { return list_->members->size(); }

  // Suspends all the callbacks that are there now, until the result dies.
  [[nodiscard]] std::vector<Callback::Suspension> suspend();

  // The next four shape the record of each later run, and throw during one.
  //
  // The sink gets the metrics, the settings and the records of every recorder.
  void add_sink(std::shared_ptr<Sink> sink);
  // Merges the metrics and every recorder's values across ranks. Only rank 0 then uses its sinks.
  void merge_across(std::shared_ptr<Reducer> ranks);
  // A setting of your own, such as the batch size. It replaces one of the same key.
  template <typename Value>
  void set_setting(const std::string& key, const Value& value) {
    add_setting(key, c10::str(value));
  }
  // The gradient norm reads every gradient once. By default it is taken on every batch if the run
  // or a recorder has a sink, and otherwise never, as for 0. Under tt::watch it is taken as often
  // as the budget allows.
  void take_gradient_norm_every(int64_t batches);

  // For tt::watch. See Note [Observers do not throw].
  void report_failures_to(std::shared_ptr<internal::Failures> failures) {
    setup("tt::watch").failures = std::move(failures);
  }
  void keep_to_budget(std::optional<double> share) { setup("tt::watch").overhead_budget = share; }
  const std::shared_ptr<internal::Failures>& failures() const { return list_->setup.failures; }

  // A copy of all that the latest run has recorded so far: its metrics, its settings and every
  // recorder's series. Long series are thinned, and a record file has every point.
  Records records() const;
  // A function that calls `records`, for a sink of this list to hold. It follows a list that is
  // moved.
  std::function<Records()> records_later() const;

  // Fires start_run now, and end_run when the scope dies. The model must outlive the scope.
  RunScope run(torch::nn::Module& model, const RunOptions& options = {});
  RunScope run(const NamedModels& models, const RunOptions& options = {});

  // Errors from end events that could not be thrown, because another was under way.
  const std::vector<std::exception_ptr>& suppressed_errors() const {
    return list_->suppressed_errors;
  }

 private:
  friend class internal::Loop;
  explicit CallbackList(std::shared_ptr<internal::ListState> list) : list_(std::move(list)) {}
  internal::RecordSetup& setup(const char* function);
  void add_setting(const std::string& key, std::string value);
  std::string unused_name(const std::type_info& type) const;
  std::shared_ptr<internal::Member> find(const std::string& name) const;

  std::shared_ptr<internal::ListState> list_ = std::make_shared<internal::ListState>();
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_LOOP_CALLBACK_LIST_H_
