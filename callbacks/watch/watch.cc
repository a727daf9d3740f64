#include "torchtap/callbacks/watch/watch.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/base/messages.h"
#include "torchtap/base/text_table.h"
#include "torchtap/callbacks/diagnosis/nan_tracer.h"
#include "torchtap/callbacks/recorders/hook_module.h"
#include "torchtap/callbacks/recorders/parameter_recorder.h"
#include "torchtap/callbacks/watch/internal/lazy_sinks.h"
#include "torchtap/callbacks/watch/internal/tolerant_sink.h"
#include "torchtap/records/formats/record_reader.h"
#include "torchtap/records/formats/record_writer.h"
#include "torchtap/records/formats/run_folder.h"
#include "torchtap/records/formats/tensorboard_writer.h"
#include "torchtap/records/page/page_writer.h"

namespace torchtap {
namespace {

namespace fs = std::filesystem;

// More points than this would not show on the page.
constexpr size_t kPageBytes = size_t{64} << 20;

class FindingPrinter : public Sink {
 public:
  explicit FindingPrinter(std::ostream& stream) : stream_(stream) {}

  int64_t start(const ModuleTree& /*tree*/) override { return 0; }
  void write(std::shared_ptr<const StepRecord> record) override {
    for (const Finding& finding : record->findings) {
      if (finding.kind == kNotRecorded) continue;  // That has been printed.
      stream_ << "torchtap: " + internal::printable(finding.message) + "\n" << std::flush;
    }
  }
  void finish(int64_t /*next_step*/) override {}

 private:
  std::ostream& stream_;
};

// A user's selection must match, but need not suit every recorder: ReLUs have no parameters.
Selection select_leniently(torch::nn::Module& model, const WatchOptions& options) {
  return internal::select_with(options.select().value_or("*"), model, "").allow_empty();
}

void add_recorders(CallbackList& callbacks, const fs::path& folder, const WatchOptions& options,
                   const std::shared_ptr<internal::Failures>& failures) {
  RecorderOptions shared = internal::sampling_options(options);
  if (options.activations() || options.gradients()) {
    callbacks.add<HookModule>(RecorderOptions(shared).forward(options.activations()))
        .report_failures_to(failures);
  }
  if (options.parameters()) callbacks.add<ParameterRecorder>(shared).report_failures_to(failures);
  // Unless the user has set the distance between samples, it keeps its own schedule.
  if (!options.every()) shared.every(std::nullopt).overhead_budget(std::nullopt);
  if (const std::optional<int64_t> step = options.trace_step()) {
    const auto all = [](torch::nn::Module& model) { return select_all(model).allow_empty(); };
    callbacks
        .add<NanTracer>(OnNonFinite::kReport,
                        RecorderOptions().select(all).from_step(*step).until_step(*step + 1))
        .report_failures_to(failures);
  }
  HealthLimits limits = options.health_limits();
  if (options.save_failing_batch()) limits.failing_batch_folder(folder / "failing-batch");
  if (options.health()) callbacks.add<HealthCheck>(shared, limits).report_failures_to(failures);
}

// Two programs may be given the same folder at the same time.
fs::path free_folder(const fs::path& wanted, const WatchOptions& options) {
  fs::path folder = wanted;
  const bool writes = options.record_file() || options.tensorboard() || options.page();
  try {
    if (!writes || !internal::is_in_use(folder)) return folder;
    folder = internal::new_run_folder(folder);
    internal::say(
        c10::str("Another run is writing to ", wanted, ", so this one uses ", folder, "."));
  } catch (const fs::filesystem_error&) {  // NOLINT(bugprone-empty-catch): the writers report it.
  }
  return folder;
}

internal::LazySinks::List make_sinks(const fs::path& folder, const WatchOptions& options,
                                     const std::shared_ptr<internal::Failures>& failures,
                                     const std::function<Records()>& in_memory) {
  internal::LazySinks::List sinks;
  const auto add = [&](std::shared_ptr<Sink> sink) {
    sinks.push_back(std::make_shared<internal::TolerantSink>(std::move(sink), failures));
  };
  WriterOptions writers = options.writers();
  writers.on_failure([failures, own = writers.on_failure()](const std::string& error) {
    failures->note_write_error(error);
    if (own) own(error);
  });
  const fs::path record = folder / internal::kRecordFileName;
  if (options.record_file()) add(std::make_shared<RecordWriter>(record, writers));
  if (options.tensorboard()) add(std::make_shared<TensorBoardWriter>(folder, writers));
  if (options.findings_to() != nullptr)
    add(std::make_shared<FindingPrinter>(*options.findings_to()));
  if (!options.page()) return sinks;
  // The file also holds the runs that this one continues.
  std::function<Records()> load = [record] {
    return RecordReader(record).load(LoadOptions().memory_limit(kPageBytes));
  };
  if (!options.record_file()) load = in_memory;
  const std::string name = (folder / "").parent_path().filename();
  add(std::make_shared<internal::PageWriter>(internal::PageWriter::Options{
      folder / internal::kPageFileName, options.title().empty() ? name : options.title(),
      options.page_every(), std::move(load), options.record_file()}));
  return sinks;
}

void prepare(CallbackList& callbacks, const fs::path& folder, const WatchOptions& options) {
  TORCH_CHECK(!absl::StripAsciiWhitespace(folder.native()).empty(),
              "tt::watch needs a folder, such as \"out\".");
  TORCH_CHECK(options.page_every().count() >= 0, "page_every must not be negative.");
  TORCH_CHECK(options.trace_step().value_or(0) >= 0, "trace_step must not be negative.");
  TORCH_CHECK(!options.save_failing_batch() || (options.health() && !options.ranks()),
              "save_failing_batch needs the health check, and a run without ranks.");
  options.writers().check();
  if (const std::optional<int64_t> batches = options.gradient_norm_every())
    callbacks.take_gradient_norm_every(*batches);
  callbacks.keep_to_budget(internal::sampling_options(options).overhead_budget());
  for (const auto& [key, value] : options.settings()) callbacks.set_setting(key, value);
  if (options.ranks()) callbacks.merge_across(options.ranks());
  const auto failures = std::make_shared<internal::Failures>(
      options.findings_to() != nullptr ? *options.findings_to() : std::cerr);
  callbacks.report_failures_to(failures);
  fs::path own_folder = fs::absolute(folder).lexically_normal();  // The working folder may change.
  if (options.save_failing_batch()) own_folder = free_folder(own_folder, options);
  add_recorders(callbacks, own_folder, options, failures);
  if (options.record_file() || options.tensorboard() || options.page() ||
      options.findings_to() != nullptr) {
    callbacks.add_sink(
        std::make_shared<internal::LazySinks>([=, in_memory = callbacks.records_later()] {
          return make_sinks(free_folder(own_folder, options), options, failures, in_memory);
        }));
  }
  if (options.prepare()) options.prepare()(callbacks);
}

// The models are a module or `NamedModels`, and `root` has the paths that the run will have.
template <typename Models>
RunScope start(Models& models, torch::nn::Module& root, RunOptions run, const fs::path& folder,
               const WatchOptions& options) {
  // A slip in the selector must leave no file behind.
  if (options.select() && !options.ranks()) select_leniently(root, options);
  CallbackList callbacks;
  prepare(callbacks, folder, options);
  run.loss_scale(options.loss_scale())
      .first_step(options.first_step())
      .last_step(options.last_step())
      .infers_scopes(true);
  return callbacks.run(models, run);
}

}  // namespace

RecorderOptions internal::sampling_options(const WatchOptions& options) {
  RecorderOptions shared;
  shared.select([options](torch::nn::Module& model) { return select_leniently(model, options); })
      .every(options.every().value_or(1))
      .overhead_budget(options.every() ? options.overhead_budget()
                                       : options.overhead_budget().value_or(0.01))
      .validation(options.validation())
      .histograms(options.histograms())
      .backward(options.gradients())
      .memory_limit(options.memory_limit());
  return shared;
}

RunScope internal::watch_model(torch::nn::Module& model, const NamedOptimizers& optimizers,
                               const fs::path& folder, const WatchOptions& options) {
  return start(model, model, RunOptions().optimizers(optimizers), folder, options);
}

RunScope watch(torch::nn::Module& model, torch::optim::Optimizer& optimizer, const fs::path& folder,
               const WatchOptions& options) {
  return start(model, model, RunOptions().optimizer(&optimizer), folder, options);
}

RunScope watch(torch::nn::Module& model, const fs::path& folder, const WatchOptions& options) {
  return start(model, model, {}, folder, options);
}

RunScope watch(const NamedModels& models, const NamedOptimizers& optimizers, const fs::path& folder,
               const WatchOptions& options) {
  return start(models, *internal::gather(models), RunOptions().optimizers(optimizers), folder,
               options);
}

void watch(CallbackList& callbacks, const fs::path& folder, const WatchOptions& options) {
  TORCH_CHECK(
      !options.first_step() && !options.last_step() && options.loss_scale() == 1,
      "tt::watch on a list starts no run, so it cannot take first_step, last_step or loss_scale. ",
      "Give them in the RunOptions or TrainerOptions.");
  prepare(callbacks, folder, options);
}

}  // namespace torchtap
