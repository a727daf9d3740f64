// Appends everything that recorders take to a record file, as the run goes.
//
//   watch.add_sink(std::make_shared<tt::RecordWriter>("out/run.ttrec"));
//
// If the file exists, the run continues its steps, and only a half-written last frame is removed.
// Starting throws if that file is of another model, is corrupt, or is no record file. A write
// error is thrown from the next sampled batch, or from the end of the run.

#ifndef TORCHTAP_RECORDS_FORMATS_RECORD_WRITER_H_
#define TORCHTAP_RECORDS_FORMATS_RECORD_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <memory>

#include "torchtap/records/formats/writer_options.h"
#include "torchtap/records/step_record.h"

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
  void write(std::shared_ptr<const StepRecord> record) override;
  void finish(int64_t next_step) override;

 private:
  std::filesystem::path path_;
  WriterOptions options_;
  std::unique_ptr<internal::FrameFile> file_;
  ModuleTree tree_;
  int64_t next_step_ = 0;
  int users_ = 0;
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_RECORD_WRITER_H_
