// Writes metrics, scalars and histograms for TensorBoard.
//
//   callbacks.add_sink(std::make_shared<tt::TensorBoardWriter>("out"));
//
// Tags read "metric/loss" and "forward.mean/layers.0", so TensorBoard groups them by statistic.
// Validation adds "validation." in front; a later output or call adds ".out1" or ".call1" behind.
// Each run starts a new event file in the folder. Steps resume only through a RecordWriter, a
// persistent recorder or `first_step`.

#ifndef TORCHTAP_RECORDS_FORMATS_TENSORBOARD_WRITER_H_
#define TORCHTAP_RECORDS_FORMATS_TENSORBOARD_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <memory>

#include "torchtap/records/formats/writer_options.h"
#include "torchtap/records/sink.h"

namespace torchtap {
namespace internal {
class FrameFile;
}  // namespace internal

class TensorBoardWriter : public Sink {
 public:
  explicit TensorBoardWriter(std::filesystem::path folder, const WriterOptions& options = {});
  ~TensorBoardWriter() override;

  int64_t start(const ModuleTree& tree) override;
  void rewind(int64_t step) override;
  void write(std::shared_ptr<const StepRecord> record) override;
  void write_metrics(const std::shared_ptr<const MetricRecord>& record) override;
  std::function<void()> barrier() override;
  void finish(int64_t next_step) override;

 private:
  internal::FrameFile& file() const;

  std::filesystem::path folder_;
  WriterOptions options_;
  ModuleTree tree_;  // The file's thread reads it, so it must outlive the file.
  std::shared_ptr<internal::FrameFile> file_;
  int users_ = 0;
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_TENSORBOARD_WRITER_H_
