// The event files that earlier runs have left. TensorBoard takes each folder for one run.

#ifndef TORCHTAP_RECORDS_FORMATS_INTERNAL_EVENT_FOLDER_H_
#define TORCHTAP_RECORDS_FORMATS_INTERNAL_EVENT_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace torchtap::internal::events {

// The first run's folder is `root`, and later ones are "run-2", "run-3"... inside it.
std::filesystem::path latest_folder(const std::filesystem::path& root);
// Makes it.
std::filesystem::path new_folder(const std::filesystem::path& root);
// A name that sorts after those of earlier files, since TensorBoard reads them in that order.
std::string new_file_name();

bool is_being_written(const std::filesystem::path& folder);
// The first step that a run may add to the folder without hiding what is there.
int64_t next_step(const std::filesystem::path& folder);
// When a run starts again at a step, TensorBoard drops all from there on. But the validation pass
// that carries this step came before, so its events are read back, to be written again.
std::vector<std::string> validation_events(const std::filesystem::path& folder, int64_t step);

}  // namespace torchtap::internal::events

#endif  // TORCHTAP_RECORDS_FORMATS_INTERNAL_EVENT_FOLDER_H_
