// The one way in which torchtap replaces a file.

#ifndef TORCHTAP_BASE_REPLACE_FILE_H_
#define TORCHTAP_BASE_REPLACE_FILE_H_

#include <filesystem>
#include <iosfwd>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace torchtap::internal {

// Takes the next bytes. It never throws, so it may be called from a destructor.
using ByteSink = absl::FunctionRef<void(std::string_view)>;

// Writes beside the target, syncs, and renames, so that a failure or a kill leaves the old file
// whole. It makes the folder, follows a symbolic link, and keeps the old file's permissions. A
// target that is no regular file, such as a pipe, is written to directly.
void replace_file(const std::filesystem::path& path, absl::FunctionRef<void(ByteSink)> produce);
void replace_file_with_text(const std::filesystem::path& path,
                            absl::FunctionRef<void(std::ostream&)> produce);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_REPLACE_FILE_H_
