#ifndef TORCHTAP_BENCHMARKS_SCRATCH_FOLDER_H_
#define TORCHTAP_BENCHMARKS_SCRATCH_FOLDER_H_

#include <unistd.h>

#include <filesystem>
#include <string>

namespace benchmarks {

// A folder name of its own. What has been written there is removed with it.
struct ScratchFolder {
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  static inline int count = 0;
  std::filesystem::path path =
      std::filesystem::temp_directory_path() /
      ("torchtap-benchmark-" + std::to_string(getpid()) + "-" + std::to_string(++count));
};

}  // namespace benchmarks

#endif  // TORCHTAP_BENCHMARKS_SCRATCH_FOLDER_H_
