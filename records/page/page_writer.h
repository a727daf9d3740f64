// A sink that keeps a run's page up to date.

#ifndef TORCHTAP_RECORDS_PAGE_PAGE_WRITER_H_
#define TORCHTAP_RECORDS_PAGE_PAGE_WRITER_H_

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "torchtap/records/formats/run_folder.h"
#include "torchtap/records/records.h"

namespace torchtap::internal {

// It writes when the run finishes, and before that on a thread of its own: after two seconds, and
// then at distances that double up to `every`. That thread works for at most 1/500 of the time, and
// leaves errors to the last write. Sinks finish in order, so add it after the RecordWriter.
class PageWriter : public Sink {
 public:
  struct Options {
    std::filesystem::path path;
    std::string title;
    std::chrono::milliseconds every;  // 0 for only at the end.
    std::function<Records()> load;
    // Whether `load` reads a record file, which any thread may do.
    bool has_record_file;
  };

  explicit PageWriter(Options options);
  ~PageWriter() override;

  int64_t start(const ModuleTree& tree) override;
  void rewind(int64_t step) override { first_step_ = step; }
  // Only a run that every callback has agreed to gets this far.
  void write_settings(const RunSettings& settings) override;
  void write(std::shared_ptr<const StepRecord> record) override;
  void write_metrics(const std::shared_ptr<const MetricRecord>& record) override;
  double thread_seconds() override;
  void note_failure() override { has_failed_ = true; }
  void finish(int64_t next_step) override;

 private:
  class Thread;

  Options options_;
  bool began_ = false, has_failed_ = false;
  int64_t first_step_ = 0;
  OwnRuns runs_;
  std::shared_ptr<Thread> thread_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_PAGE_PAGE_WRITER_H_
