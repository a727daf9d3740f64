// Replaces a file as whole_file.h says, and throws if that fails.

#ifndef TORCHTAP_BASE_REPLACE_FILE_H_
#define TORCHTAP_BASE_REPLACE_FILE_H_

#include <filesystem>
#include <iosfwd>

#include "absl/functional/function_ref.h"
#include "torchtap/base/whole_file.h"

namespace torchtap::internal {

void replace_file(const std::filesystem::path& path, absl::FunctionRef<void(ByteSink)> produce);
void replace_file_with_text(const std::filesystem::path& path,
                            absl::FunctionRef<void(std::ostream&)> produce);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_REPLACE_FILE_H_
