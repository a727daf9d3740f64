// Finds a run's record file, and reads it while the run goes on.

#ifndef TORCHTAP_RECORDS_FORMATS_FOLLOW_H_
#define TORCHTAP_RECORDS_FORMATS_FOLLOW_H_

#include <filesystem>
#include <functional>

#include "torchtap/records/formats/record_reader.h"

namespace torchtap::internal {

// The path itself, unless it is a folder: then its run.ttrec, or else its only record file.
std::filesystem::path record_file_at(const std::filesystem::path& path);

// A reader that waits at the file's end for as long as a writer has it open, and so also stops
// after a kill. It calls `on_idle` each time that it has caught up.
RecordReader follow(const std::filesystem::path& file, std::function<void()> on_idle);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_FORMATS_FOLLOW_H_
