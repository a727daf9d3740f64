// Appends everything that a run records to a record file, as the run goes.
//
//   callbacks.add_sink(std::make_shared<tt::RecordWriter>("out/run.ttrec"));
//
// A run that resumes at a later step continues the file, and replaces its records from that step
// on. For any other run, and if the file is damaged or of another model, the file first moves to a
// subfolder "earlier-N". A write error is thrown from a later batch, or from the end of the run.

#ifndef TORCHTAP_RECORDS_FORMATS_RECORD_WRITER_H_
#define TORCHTAP_RECORDS_FORMATS_RECORD_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "torchtap/records/formats/run_folder.h"
#include "torchtap/records/formats/writer_options.h"
#include "torchtap/records/sink.h"

namespace torchtap {
namespace internal {
class FrameFile;
}  // namespace internal

class RecordWriter : public Sink {
 public:
  // Touches no file until a run starts.
  explicit RecordWriter(std::filesystem::path path, const WriterOptions& options = {});
  ~RecordWriter() override;

  // Returns when every record so far is on disk, for instance beside a checkpoint.
  void flush();

  int64_t start(const ModuleTree& tree) override;
  void rewind(int64_t step) override;
  void write_settings(const RunSettings& settings) override;
  void write(std::shared_ptr<const StepRecord> record) override;
  void write_metrics(const std::shared_ptr<const MetricRecord>& record) override;
  std::function<void()> barrier() override;
  double thread_seconds() override;
  void note_failure() override { has_failed_ = true; }
  void finish(int64_t next_step) override;

 private:
  internal::FrameFile& file();
  void open();
  void begin(int64_t step);
  void remove_from(int64_t step);

  std::filesystem::path path_;
  WriterOptions options_;
  std::shared_ptr<internal::FrameFile> file_;
  internal::OwnRuns runs_;
  std::optional<uint64_t> size_left_;  // By this writer's last run.
  bool has_begun_ = false, has_failed_ = false, is_foreign_ = false;
};

namespace internal {
// The finding that stands for the records of these steps, which could not be written.
StepRecord gap_in_record(int64_t first_step, int64_t last_step);
}  // namespace internal

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_RECORD_WRITER_H_
