// Writes a run for TensorBoard.
//
//   callbacks.add_sink(std::make_shared<tt::TensorBoardWriter>("out"));
//
// Tags read "metric/loss" and "forward.mean/layers.0", so TensorBoard groups them by statistic.
// Validation adds "validation." in front; a later output or call adds ".out1" or ".call1" behind.
// A validation pass gives one point. Findings and settings are text. A run that resumes at a later
// step continues the folder's curves. For any other, the old events move to a subfolder
// "earlier-N". One that starts while another is writing there gets a subfolder "run-N".

#ifndef TORCHTAP_RECORDS_FORMATS_TENSORBOARD_WRITER_H_
#define TORCHTAP_RECORDS_FORMATS_TENSORBOARD_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <memory>

#include "torchtap/records/formats/run_folder.h"
#include "torchtap/records/formats/writer_options.h"
#include "torchtap/records/sink.h"

namespace torchtap {

class TensorBoardWriter : public Sink {
 public:
  explicit TensorBoardWriter(std::filesystem::path folder, const WriterOptions& options = {});
  ~TensorBoardWriter() override;

  int64_t start(const ModuleTree& tree) override;
  void rewind(int64_t step) override;
  void write_settings(const RunSettings& settings) override;
  void write(std::shared_ptr<const StepRecord> record) override;
  void write_metrics(const std::shared_ptr<const MetricRecord>& record) override;
  std::function<void()> barrier() override;
  double thread_seconds() override;
  void finish(int64_t next_step) override;

 private:
  class Run;
  Run& run() const;

  std::filesystem::path folder_;
  WriterOptions options_;
  internal::OwnRuns runs_;
  std::unique_ptr<Run> run_;
};

}  // namespace torchtap

#endif  // TORCHTAP_RECORDS_FORMATS_TENSORBOARD_WRITER_H_
