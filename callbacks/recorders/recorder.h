// The base of recorders. A recorder chooses modules, samples batches and measures, and its run does
// the rest. docs/recorders.md has a whole one.

#ifndef TORCHTAP_CALLBACKS_RECORDERS_RECORDER_H_
#define TORCHTAP_CALLBACKS_RECORDERS_RECORDER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "torchtap/callbacks/callback.h"
#include "torchtap/callbacks/context.h"
#include "torchtap/callbacks/recorders/probe.h"
#include "torchtap/callbacks/recorders/recorder_options.h"
#include "torchtap/hooks/hook_handle.h"
#include "torchtap/records/records.h"
#include "torchtap/records/stats/summarize.h"

namespace torchtap {
namespace internal {
struct Section;
}  // namespace internal

// A recorder attaches at start_run and detaches at end_run. Its hooks are paused outside sampled
// batches, so there they compute nothing and add nothing to the graph.
class Recorder : public Callback, public Records {
 public:
  ~Recorder() override;

  // As those of CallbackList, for this recorder alone: the sink gets its series and the run's
  // metrics. Both must be called outside a run.
  void add_sink(std::shared_ptr<Sink> sink);
  void merge_across(std::shared_ptr<Reducer> ranks);

  // Drops what has been recorded.
  void reset();

  // The modules that the latest run's selection swept up, but that cannot be hooked, or whose
  // results held nothing to measure.
  const std::vector<SkippedModule>& skipped() const { return skipped_; }

  void start_run(Context& context) final;
  void start_batch(Context& context) final;
  void end_batch(Context& context) override;
  void end_run(Context& context) final;
  // A checkpoint keeps the place in the sampling schedule. The series are in the record file.
  void save_state(State& state) const override;
  void load_state(const State& state) override;

 protected:
  using Sample = internal::Sample;
  using Probe = internal::Probe;
  // A reason for `Sample::skip`.
  static constexpr const char* kNoTensors =
      "its result holds no tensor that hooks can find. Return a plain aggregate, or give its class "
      "a tt::TensorFields trait.";

  // Throws if an option is out of range.
  explicit Recorder(RecorderOptions options);

  // The modules to record, out of those selected. By default, the hookable ones.
  virtual Selection choose(const Selection& selected);
  // Whether `attach` handles a selection that holds operators.
  virtual bool takes_operators() const { return false; }
  // Has a batch sampled that the schedule may not want. With ranks, all must answer alike.
  virtual bool insists(Context& /*context*/, bool /*is_scheduled*/) { return false; }
  // Attaches the hooks for one run. They are paused and resumed from here.
  virtual HookHandle attach(const Selection& chosen) = 0;
  virtual void begin_sample() {}
  // The last moment to add to the sample. At the end of a batch, it comes for every recorder at the
  // end_batch of the first.
  virtual void end_sample() {}
  // Comes in place of `end_sample` and `conclude` for a sample that is not kept.
  virtual void drop_sample() {}
  // Sees the record of all ranks before it is kept, and may change it.
  virtual void conclude(Context& /*context*/, Reducer::Share& /*share*/) {}
  // Whether `conclude` may come some batches after its sample, so that the loop need not wait for a
  // device. It must then go by the record's step and phase, and not by the context's.
  virtual bool may_conclude_late() const { return false; }
  // Whether summaries need only `count`, `nans` and `infs`, which cost a device far less.
  virtual bool needs_only_counts() const { return false; }
  // At the end of a run. May give findings.
  virtual std::vector<Finding> detach(Context& /*context*/) { return {}; }

  // For hooks to keep a copy of.
  const Probe& probe() const { return probe_; }
  // Short for `probe().sample()`.
  std::shared_ptr<Sample> collector() const { return probe_.sample(); }
  // Ends the sample before its batch ends, and concludes. Does nothing if there is none.
  void commit(Context& context);
  // The same, but if concluding now would cost a copy from a device or a collective of its own, it
  // waits for the other recorders at the end of the batch.
  void commit_if_free(Context& context);
  // Whether `commit` would cost no copy or collective of its own.
  bool is_free_to_commit(Context& context);
  // Starts a sample now, outside the schedule and without `begin_sample`.
  using Extra = Sample::Extra;
  void sample_again(Context& context, Extra kind);
  // Has `attach` called again before the next sample.
  void reattach_soon();
  // Whether the schedule wanted the sample that is being taken.
  bool is_scheduled() const;
  // Null outside a run.
  const Selection* chosen() const;
  // Only during a run.
  Context& context() const;
  const RecorderOptions& options() const { return options_; }
  bool has_ranks() const { return is_merged_; }
  bool records_statistics() const { return fields_ != 0 || options_.histograms(); }

  // Registers, on each chosen module, the hook that `make(node)` returns.
  template <typename Register, typename Make>
  static HookHandle on_each(const Selection& chosen, Register register_hook, Make make) {
    size_t index = 0;
    return register_hook(chosen, [&](const std::string&) { return make(chosen.node(index++)); });
  }

 private:
  class Run;
  void open_sample(Context& context, Extra kind, bool is_scheduled);
  Selection select_from(torch::nn::Module& model) const;
  void use_store(const ModuleTree& tree, const std::vector<size_t>& nodes);

  RecorderOptions options_;
  uint32_t fields_;
  std::vector<std::shared_ptr<Sink>> sinks_;
  std::shared_ptr<Reducer> ranks_;
  bool is_merged_ = false;
  std::shared_ptr<internal::Section> section_;
  std::vector<SkippedModule> skipped_;
  int64_t next_step_ = 0;
  Probe probe_;
  std::unique_ptr<Run> run_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_RECORDERS_RECORDER_H_
