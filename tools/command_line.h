// The `main` that the project's programs share.

#ifndef TORCHTAP_TOOLS_COMMAND_LINE_H_
#define TORCHTAP_TOOLS_COMMAND_LINE_H_

#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include <c10/util/Exception.h>

#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"

namespace torchtap {

// Parses the flags and calls `program` with the other arguments. An error becomes one message and
// exit status 2.
inline int run_program(int argc, char** argv, const char* usage,
                       int (*program)(const std::vector<std::string>&)) {
  try {
    absl::FlagsUsageConfig config;
    config.contains_help_flags = [](std::string_view file) {
      return file.find("absl/") == std::string_view::npos;
    };
    absl::SetFlagsUsageConfig(config);
    absl::SetProgramUsageMessage(usage);
    const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
    // `bazel run` starts in a folder of its own, but relative paths are the user's.
    if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY"))
      std::filesystem::current_path(folder);
    return program({arguments.begin() + 1, arguments.end()});
  } catch (const c10::Error& error) {
    std::cerr << "error: " << error.what_without_backtrace() << "\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
  }
  return 2;
}

}  // namespace torchtap

#endif  // TORCHTAP_TOOLS_COMMAND_LINE_H_
