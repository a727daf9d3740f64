// torchtap-watch: runs a LibTorch program under tt::watch, with no edit. See Note [The launcher].

#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include <c10/util/Type.h>
#include <torch/version.h>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "torchtap/base/messages.h"
#include "torchtap/callbacks/watch/launcher/environment.h"
#include "torchtap/tools/command_line.h"
#include "torchtap/tree/sheet.h"

ABSL_FLAG(std::string, out, "torchtap-out",
          "The folder for the record, the TensorBoard events and report.html.");
ABSL_FLAG(std::string, select, "", "A selector sheet for the modules to record. By default, all.");
ABSL_FLAG(std::optional<int64_t>, every, std::nullopt, "The least distance between sampled steps.");
ABSL_FLAG(std::optional<double>, overhead_budget, std::nullopt,
          "The share of the time that watching may take: 0.01 by default, and any with --every.");
ABSL_FLAG(bool, activations, true, "Record the outputs of layers.");
ABSL_FLAG(bool, gradients, true, "Record gradients.");
ABSL_FLAG(bool, parameters, true, "Record parameters.");
ABSL_FLAG(bool, histograms, true, "Record histograms.");
ABSL_FLAG(bool, validation, false, "Also sample the layers in validation passes.");
ABSL_FLAG(
    std::optional<int64_t>, gradient_norm_every, std::nullopt,
    "The distance between gradient norms, or 0 for none. By default, what the budget allows.");
ABSL_FLAG(double, loss_scale, 1, "The factor by which the program multiplies its loss.");
ABSL_FLAG(bool, health, true, "Look for mistakes, and print the findings.");
ABSL_FLAG(std::string, silence, "", "Kinds of finding to leave out, such as dead,saturated.");
ABSL_FLAG(std::optional<int64_t>, trace_step, std::nullopt,
          "A step in which to trace a NaN to its operator.");
ABSL_FLAG(bool, save_failing_batch, false,
          "Save the first batch that is not finite, with the weights from before it.");
ABSL_FLAG(bool, tensorboard, true, "Write TensorBoard events.");
ABSL_FLAG(bool, page, true, "Write report.html.");
ABSL_FLAG(std::string, title, "", "The page's title. By default, the folder's name.");

namespace {

namespace fs = std::filesystem;
namespace launcher = torchtap::internal::launcher;

constexpr const char* kUsage =
    "Watches a LibTorch training program that was built without torchtap.\n"
    "Usage: torchtap-watch [FLAGS] PROGRAM [ITS ARGUMENTS]";

std::vector<char*> command;  // The program and its arguments, and then null.
fs::path first_folder;       // The working folder at the start.

// Everything from the first word that is no flag of ours belongs to the program.
int count_own_words(int argc, char** argv) {
  int count = 1;
  while (count < argc && argv[count][0] == '-') {
    const std::string_view word = argv[count++];
    if (word == "--") break;
    const absl::CommandLineFlag* flag =
        absl::FindCommandLineFlag(word.substr(word.starts_with("--") ? 2 : 1));
    if (flag != nullptr && !flag->IsOfType<bool>() && count < argc) ++count;
  }
  return count;
}

void check_flags() {
  TORCH_CHECK(!absl::StripAsciiWhitespace(absl::GetFlag(FLAGS_out)).empty(),
              "--out needs a folder.");
  TORCH_CHECK(absl::GetFlag(FLAGS_every).value_or(1) >= 1, "--every must be at least 1.");
  const double budget = absl::GetFlag(FLAGS_overhead_budget).value_or(1);
  TORCH_CHECK(budget > 0 && budget <= 1,
              "--overhead_budget is a share above 0 and at most 1, such as 0.01 for 1%.");
  TORCH_CHECK(absl::GetFlag(FLAGS_gradient_norm_every).value_or(0) >= 0,
              "--gradient_norm_every must not be negative.");
  TORCH_CHECK(absl::GetFlag(FLAGS_trace_step).value_or(0) >= 0,
              "--trace_step must not be negative.");
  TORCH_CHECK(absl::GetFlag(FLAGS_health) || !absl::GetFlag(FLAGS_save_failing_batch),
              "--save_failing_batch needs --health.");
  const double scale = absl::GetFlag(FLAGS_loss_scale);
  TORCH_CHECK(scale > 0 && std::isfinite(scale), "--loss_scale must be positive.");
  if (const std::string sheet = absl::GetFlag(FLAGS_select); !sheet.empty()) torchtap::Sheet{sheet};
}

void set(const std::string& name, const std::string& value) {
  setenv(name.c_str(), value.c_str(), 1);
}

void put_first(const char* name, const std::string& value) {
  const char* earlier = std::getenv(name);
  set(name, earlier == nullptr || *earlier == 0 ? value : value + ":" + earlier);
}

void export_flags() {
  fs::path out = absl::GetFlag(FLAGS_out);
  // A test may write only there, and Bazel keeps what it finds.
  if (const char* outputs = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
      outputs != nullptr && FLAGS_out.CurrentValue() == FLAGS_out.DefaultValue())
    out = outputs / out;
  absl::SetFlag(&FLAGS_out, fs::absolute(out).lexically_normal());
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (!absl::EndsWith(flag->Filename(), "watch.cc")) continue;
    const std::string variable = absl::StrCat(launcher::kFlagPrefix, name);
    unsetenv(variable.c_str());
    if (!flag->CurrentValue().empty()) set(variable, flag->CurrentValue());
  }
}

// They lie where Bazel has built them, or where //:install has put them.
fs::path folder_of_libraries() {
  const fs::path own = fs::canonical("/proc/self/exe").parent_path();
  fs::path folder = (own / "../callbacks/watch/launcher").lexically_normal();
  if (!fs::exists(folder / launcher::kWatcherFile))
    folder = (own / "../lib/torchtap").lexically_normal();
  TORCH_CHECK(fs::exists(folder / launcher::kWatcherFile), "There is no ", launcher::kWatcherFile,
              " in ", folder, ". Install torchtap again.");
  TORCH_CHECK(folder.native().find_first_of(" :") == std::string::npos,
              "Cannot preload a library from ", folder,
              ", because its path has a space or a colon. Move torchtap to a folder without.");
  return folder;
}

fs::path find_program(const std::string& name) {
  const char* path = std::getenv("PATH");
  if (absl::StrContains(name, '/') || path == nullptr) return name;
  for (const std::string_view folder : absl::StrSplit(path, ':')) {
    const fs::path file = fs::path(folder) / name;
    if (access(file.c_str(), X_OK) == 0 && !fs::is_directory(file)) return file;
  }
  return name;
}

enum class Kind : uint8_t { kScript, kDynamic, kStatic };

Kind kind_of(const fs::path& program) {
  std::ifstream file(program, std::ios::binary);
  Elf64_Ehdr header = {};
  file.read(reinterpret_cast<char*>(&header), sizeof(header));
  if (!file || std::string_view(reinterpret_cast<char*>(header.e_ident), SELFMAG) != ELFMAG)
    return Kind::kScript;
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  Elf64_Phdr segment = {};
  for (int i = 0;
       i < header.e_phnum && file.read(reinterpret_cast<char*>(&segment), sizeof(segment)); ++i) {
    if (segment.p_type == PT_INTERP) return Kind::kDynamic;
  }
  return Kind::kStatic;
}

int launch(const std::vector<std::string>& /*arguments*/) {
  TORCH_CHECK(command[0] != nullptr, "Name the program to watch. ", kUsage);
  check_flags();
  export_flags();
  // Under Bazel's --run_under, the working folder is the program's own, and must stay so.
  const fs::path own_runfiles = fs::canonical("/proc/self/exe").native() + ".runfiles";
  if (!first_folder.native().starts_with(own_runfiles.native())) fs::current_path(first_folder);

  const fs::path libraries = folder_of_libraries();
  set(launcher::kWatcherPath, libraries / launcher::kWatcherFile);
  put_first("LD_PRELOAD", libraries / launcher::kGateFile);
  put_first("ASAN_OPTIONS", "verify_asan_link_order=0");  // It would refuse any preloaded library.
  Dl_info c10 = {};
  dladdr(reinterpret_cast<const void*>(&c10::demangle), &c10);
  set(launcher::kLibTorchPath, fs::canonical(c10.dli_fname).parent_path() / "libtorch_cpu.so");
  set(launcher::kLibTorchVersion, TORCH_VERSION);
  set(launcher::kLaunch,
      absl::StrCat(getpid(), "-", std::chrono::system_clock::now().time_since_epoch().count()));

  const fs::path program = find_program(command[0]);
  const Kind kind = kind_of(program);
  set(launcher::kProgram, kind == Kind::kDynamic ? fs::canonical(program) : fs::path());
  if (kind == Kind::kStatic) {
    torchtap::internal::say(absl::StrCat(program.native(),
                                         " is linked statically, so it runs unwatched. ",
                                         "Link it to a shared LibTorch, or call tt::watch in it."));
  }
  execvp(command[0], command.data());
  const int error = errno;
  std::cerr << "error: Cannot run " << program << ": " << std::generic_category().message(error)
            << ".\n";
  return error == ENOENT ? 127 : 126;  // As a shell does.
}

}  // namespace

int main(int argc, char** argv) {
  const int own_words = count_own_words(argc, argv);
  command.assign(argv + own_words, argv + argc + 1);
  std::error_code ignored;
  first_folder = fs::current_path(ignored);
  return torchtap::run_program(own_words, argv, kUsage, launch);
}
