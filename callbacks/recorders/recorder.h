// What all recorders share: choosing modules, sampling, keeping series, sinks and ranks.

#ifndef TORCHTAP_CALLBACKS_RECORDERS_RECORDER_H_
#define TORCHTAP_CALLBACKS_RECORDERS_RECORDER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "torchtap/callbacks/callback.h"
#include "torchtap/callbacks/context.h"
#include "torchtap/callbacks/recorders/recorder_options.h"
#include "torchtap/hooks/hook_handle.h"
#include "torchtap/records/records.h"

namespace torchtap {
namespace internal {
class Collector;
}  // namespace internal

// A recorder attaches at start_run and detaches at end_run. Its hooks are paused outside sampled
// batches, so there they compute nothing and add nothing to the graph.
class Recorder : public Callback, public Records {
 public:
  ~Recorder() override;

  // Both must be called outside a run. With a reducer, only rank 0 uses its sinks.
  void add_sink(std::shared_ptr<Sink> sink);
  void merge_across(std::shared_ptr<Reducer> ranks);

  // Drops what has been recorded.
  void reset();

  // The modules that the latest run's selection swept up, but that cannot be hooked.
  const std::vector<SkippedModule>& skipped() const { return skipped_; }

  void start_run(Context& context) final;
  void start_batch(Context& context) final;
  void end_batch(Context& context) override;
  void end_run(Context& context) final;

 protected:
  // Throws if an option is out of range.
  explicit Recorder(RecorderOptions options);

  // The modules to record, out of those selected. By default, the hookable ones.
  virtual Selection choose(const Selection& selected);
  // Attaches the hooks for one run. They are paused and resumed from here.
  virtual HookHandle attach(const Selection& chosen) = 0;
  virtual void begin_sample() {}
  // Just before the collector closes.
  virtual void end_sample() {}
  // Sees the record of all ranks before it is kept, and may change it.
  virtual void conclude(Context& /*context*/, Reducer::Share& /*share*/) {}
  // At the end of a run. May give findings.
  virtual std::vector<Finding> detach(Context& /*context*/) { return {}; }

  // Null unless a batch is being sampled and the recorder is not suspended. For any thread.
  std::shared_ptr<internal::Collector> collector() const;
  // Ends the sample before its batch ends. Does nothing if there is none.
  void commit(Context& context);
  // Has `attach` called again before the next sample.
  void reattach_soon();
  // Null outside a run.
  const Selection* chosen() const;
  const RecorderOptions& options() const { return options_; }
  bool has_ranks() const { return ranks_ != nullptr; }
  bool records_statistics() const { return fields_ != 0 || options_.histograms(); }

  // Registers, on each chosen module, the hook that `make(node)` returns.
  template <typename Register, typename Make>
  static HookHandle on_each(const Selection& chosen, Register register_hook, Make make) {
    size_t index = 0;
    return register_hook(chosen, [&](const std::string&) { return make(chosen.node(index++)); });
  }

 private:
  struct Run;
  Selection select_from(torch::nn::Module& model) const;
  void use_store(const ModuleTree& tree, const std::vector<size_t>& nodes);
  int64_t start_outputs(Run& run, int64_t first_step);
  void keep(StepRecord record);

  RecorderOptions options_;
  uint32_t fields_;
  std::vector<std::shared_ptr<Sink>> sinks_;
  std::shared_ptr<Reducer> ranks_;
  std::shared_ptr<internal::Store> writable_store_;
  std::vector<SkippedModule> skipped_;
  int64_t next_step_ = 0;
  std::unique_ptr<Run> run_;
  mutable std::mutex collector_mutex_;
  std::shared_ptr<internal::Collector> collector_;
};

}  // namespace torchtap

#endif  // TORCHTAP_CALLBACKS_RECORDERS_RECORDER_H_
