// What every callback that measures layers needs: a selection, hooks that are paused between
// samples, a schedule, and a way to hand samples to the run.
//
//   if (sampling.is_due()) sampling.open();   // At start_batch. Hooks now add to the sample.
//   ...
//   sampling.submit(then);                    // At end_batch. `then` gets the results later.

#ifndef TORCHTAP_CALLBACKS_RECORDERS_SAMPLING_H_
#define TORCHTAP_CALLBACKS_RECORDERS_SAMPLING_H_

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "torchtap/callbacks/loop/callback.h"
#include "torchtap/callbacks/loop/context.h"
#include "torchtap/callbacks/recorders/probe.h"
#include "torchtap/callbacks/recorders/record_section.h"
#include "torchtap/callbacks/recorders/sampler.h"
#include "torchtap/hooks/hook_handle.h"

namespace torchtap::internal {

// A reason for `Sample::skip`.
inline constexpr const char* kNoTensors =
    "its result holds no tensor that hooks can find. Return a plain aggregate, or give its class "
    "a tt::TensorFields trait.";

// Registers, on each chosen module, the hook that `make(node)` returns.
template <typename Register, typename Make>
HookHandle on_each(const Selection& chosen, Register register_hook, Make make) {
  size_t index = 0;
  return register_hook(chosen, [&](const std::string&) { return make(chosen.node(index++)); });
}

class Sampling {
 public:
  using Then = std::function<void(Reducer::Share&)>;

  // The results go to `section`. Throws if an option is out of range.
  Sampling(const Callback& owner, RecordSection& section, RecorderOptions options);

  // At start_run. `choose` narrows down the selected modules, and `attach` hooks those.
  void start(Context& context, bool takes_operators,
             absl::FunctionRef<Selection(const Selection&)> choose,
             absl::FunctionRef<HookHandle(const Selection&)> attach);
  // The usual choice. It lists the other modules as skipped.
  Selection hookable_in(const Selection& selected);
  // At end_run. It waits for all results, and then records the last findings.
  void end(absl::FunctionRef<std::vector<Finding>()> last_findings);

  // Whether the schedule wants the batch that is starting. Ask once for each batch.
  bool is_due();
  // Begins a sample, and resumes the hooks. Only a sample that was due moves the schedule.
  // `only_counts` asks for no more than the number of values that are not finite.
  std::shared_ptr<Sample> open(bool was_due = true, bool only_counts = false);
  // Null unless a sample is open.
  const std::shared_ptr<Sample>& sample() const { return sample_; }
  // Both end the open sample, and pause the hooks. See Request for `then` and `is_urgent`.
  void submit(Then then, bool is_urgent = false);
  void discard();

  // A sample that completes an earlier one. It uses no hooks, and is not merged across ranks.
  std::shared_ptr<Sample> new_follow_up() const;
  void submit_follow_up(std::shared_ptr<Sample> sample, Then then) const;
  void report(std::vector<Finding> findings) const;

  // Replaces the hooks. Call it before `open`.
  void set_hooks(HookHandle hooks) { run_->hooks = std::move(hooks); }
  // A checkpoint keeps the place in the schedule.
  void save(State& state) const;
  void load(const State& state);

  const RecorderOptions& options() const { return options_; }
  // Null unless the callback is one of tt::watch.
  const std::shared_ptr<Failures>& failures() const { return owner_.failures_; }
  const Probe& probe() const { return probe_; }
  // Null outside a run.
  const Selection* chosen() const { return run_ ? &run_->chosen : nullptr; }
  // Only during a run.
  Context& context() const { return run_->context; }
  bool has_ranks() const;

 private:
  struct Run {
    Context& context;
    Selection chosen;
    Sampler sampler;
    HookHandle hooks = {};
    std::set<size_t> skipped = {};
  };
  Selection select_from(torch::nn::Module& model, bool takes_operators) const;
  Budget::Account account(bool was_due) const;

  const Callback& owner_;
  RecordSection& section_;
  const RecorderOptions options_;
  const Probe probe_;
  std::shared_ptr<Run> run_;
  std::shared_ptr<Sample> sample_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_CALLBACKS_RECORDERS_SAMPLING_H_
