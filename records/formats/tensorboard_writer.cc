#include "torchtap/records/formats/tensorboard_writer.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include <c10/util/Exception.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "torchtap/base/forks.h"
#include "torchtap/records/formats/internal/event_folder.h"
#include "torchtap/records/formats/internal/events.h"
#include "torchtap/records/formats/internal/frame_file.h"
#include "torchtap/records/formats/internal/frame_output.h"
#include "torchtap/records/formats/internal/pooled_pass.h"

namespace torchtap {

namespace events = internal::events;

class TensorBoardWriter::Run {
 public:
  Run(std::filesystem::path folder, const WriterOptions& options, const internal::OwnRuns& runs)
      : folder_(std::move(folder)), options_(options), runs_(runs) {}

  // The file is made as late as possible, when a RecordWriter has moved the earlier run as a whole.
  // See Note [A folder that is used again].
  internal::FrameFile& file() {
    if (file_) return *file_;
    const std::vector<std::filesystem::path> old = internal::event_files_in(folder_);
    std::vector<std::string> validation;
    if (std::ranges::any_of(old, internal::FrameOutput::is_being_written)) {
      folder_ = internal::new_run_folder(folder_);
    } else if (encoder_ || runs_.continues_at(first_step_)) {
      validation = events::remove_events_from(folder_, first_step_);
    } else if (!old.empty()) {
      internal::set_run_aside(folder_);
    }
    encoder_ = std::make_shared<events::RecordEncoder>(runs_.tree());
    file_ = internal::FrameFile::open(folder_ / events::new_file_name(), options_);
    file_->append(events::version);
    file_->append(
        [step = first_step_, now = events::seconds_now()] { return events::restart(step, now); });
    for (std::string& event : validation)
      file_->append([event = std::move(event)] { return event; });
    file_->flush();
    return *file_;
  }
  bool has_begun() const { return file_ || !settings.empty(); }
  double thread_seconds() { return file_ ? file_->thread_seconds() : 0; }
  bool is_inherited() const { return !process_.is_this_one(); }

  void rewind(int64_t step) {
    pass_.take();
    first_step_ = step;
    if (!file_) return;
    std::exchange(file_, nullptr)->flush();
    file();
  }

  // Comes before each record.
  void reach(int64_t step, Phase phase) {
    write_settings();
    // Training metrics of earlier steps may come late, in the middle of a pass.
    const std::optional<int64_t> pass = pass_.step();
    if (pass && (phase == Phase::kTrain ? step >= *pass : step != *pass)) end_pass();
  }

  void write(const std::shared_ptr<const StepRecord>& record) {
    reach(record->step, record->phase);
    // Each has a tag of its own, since TensorBoard keeps one text for a step, and ten for a tag.
    for (const Finding& finding : record->findings) {
      std::string tag = absl::StrCat(events::prefix(record->phase), "findings/step ", finding.step,
                                     " ", finding.kind);
      if (const int earlier = finding_tags_[tag]++; earlier > 0)
        absl::StrAppend(&tag, " ", earlier + 1);
      write_text(tag, {finding.message}, record->step);
    }
    if (record->phase == Phase::kValidation) return pass_.add(*record);
    write_numbers(record);
  }

  void write_settings() {
    if (settings.empty()) return;
    std::vector<std::string> lines;
    for (const auto& [key, value] : std::exchange(settings, {}))
      lines.push_back(absl::StrCat(key, " = ", value));
    write_text("settings", std::move(lines), first_step_);
  }

  void end_pass() {
    for (StepRecord& record : pass_.take())
      write_numbers(std::make_shared<StepRecord>(std::move(record)));
  }

  RunSettings settings;  // Until they are written.

 private:
  void write_numbers(const std::shared_ptr<const StepRecord>& record) {
    internal::FrameFile& into = file();
    into.append([encoder = encoder_, record,
                 now = events::seconds_now()] { return encoder->encode(*record, now); },
                record->step);
  }

  void write_text(const std::string& tag, std::vector<std::string> lines, int64_t step) {
    file().append([=, lines = std::move(lines), now = events::seconds_now()] {
      return events::text(tag, lines, step, now);
    });
  }

  std::filesystem::path folder_;
  WriterOptions options_;
  const internal::OwnRuns& runs_;
  const internal::Process process_;
  std::shared_ptr<internal::FrameFile> file_;
  std::shared_ptr<events::RecordEncoder> encoder_;  // For the file's thread.
  std::map<std::string, int> finding_tags_;
  int64_t first_step_ = runs_.next_step();
  internal::PooledPass pass_;
};

TensorBoardWriter::TensorBoardWriter(std::filesystem::path folder, const WriterOptions& options)
    : folder_(std::move(folder)), options_(options) {}

TensorBoardWriter::~TensorBoardWriter() = default;

int64_t TensorBoardWriter::start(const ModuleTree& tree) {
  TORCH_CHECK(!run_, "The TensorBoardWriter for ", folder_,
              " is already in a run. Give each run a writer of its own.");
  options_.check();
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  TORCH_CHECK(!error, "Cannot create the folder ", folder_, ": ", error.message(),
              ". Choose another place.");
  const int64_t step = runs_.start(tree);
  run_ = std::make_unique<Run>(std::filesystem::absolute(folder_), options_, runs_);
  return step;
}

TensorBoardWriter::Run& TensorBoardWriter::run() const {
  TORCH_CHECK(run_, "The TensorBoardWriter for ", folder_, " has not been started.");
  return *run_;
}

void TensorBoardWriter::rewind(int64_t step) { run().rewind(step); }

void TensorBoardWriter::write_settings(const RunSettings& settings) { run().settings = settings; }

void TensorBoardWriter::write(std::shared_ptr<const StepRecord> record) { run().write(record); }

void TensorBoardWriter::write_metrics(const std::shared_ptr<const MetricRecord>& record) {
  run().reach(record->step, record->phase);
  if (record->phase == Phase::kValidation) run().end_pass();
  run().file().append(
      [record, now = events::seconds_now()] { return events::encode(*record, now); }, record->step);
}

std::function<void()> TensorBoardWriter::barrier() {
  run().end_pass();
  return run().file().barrier();
}

double TensorBoardWriter::thread_seconds() { return run_ ? run_->thread_seconds() : 0; }

void TensorBoardWriter::finish(int64_t next_step) {
  const std::unique_ptr<Run> run = std::move(run_);
  if (!run || !run->has_begun() || run->is_inherited()) return;
  const absl::Cleanup done = [&] { runs_.finish(next_step); };
  run->write_settings();
  run->end_pass();
  run->file().flush();
}

}  // namespace torchtap
