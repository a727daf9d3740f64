// The command line of the instrumenting tool. It uses the standard library alone, so that a build
// can run it on a machine that is not its target.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <regex>
#include <stdexcept>
#include <string>
#include <vector>

#include "torchtap/base/whole_file.h"
#include "torchtap/hooks/instrument/rewrite.h"

namespace torchtap::instrument {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsage = R"(Adds torchtap's hook points to C++ sources.

  instrument [--methods=encode,decode] --out=FOLDER FILE_OR_FOLDER...
  instrument [--methods=encode,decode] --in-place FILE_OR_FOLDER...
  instrument [--methods=encode,decode] --to=COPY FILE [--to=COPY FILE]...

With --out, paths stay as they are below the current folder, or else below the deepest folder that
holds all the files. Give a class's header together with its source. @LIST reads arguments from a
file, one on each line.
)";
constexpr uintmax_t kMaxBytes = uintmax_t{64} << 20;

void check(bool holds, const std::string& message) {
  if (!holds) throw std::runtime_error(message);
}

std::string read(const fs::path& path) {
  check(fs::is_regular_file(path), "There is no file '" + path.string() + "'.");
  check(fs::file_size(path) <= kMaxBytes, "'" + path.string() + "' is over the limit of 64 MiB.");
  std::ifstream in(path, std::ios::binary);
  check(in.good(), "Cannot read '" + path.string() + "'.");
  return {std::istreambuf_iterator<char>(in), {}};
}

// A file that is already right keeps its time, so that nothing is rebuilt.
void write(const fs::path& path, const std::string& text) {
  if (fs::exists(path) && read(path) == text) return;
  const std::error_code error =
      internal::write_whole_file(path, [&](internal::ByteSink sink) { sink(text); });
  check(!error, "Cannot write '" + path.string() + "': " + error.message() + ".");
}

bool is_below(const fs::path& path, const fs::path& folder) {
  return *path.lexically_relative(folder).begin() != "..";
}

fs::path whole(const fs::path& path) {
  return (fs::absolute(path) / "").lexically_normal().parent_path();
}

struct Job {
  void add_methods(const std::string& list) {
    static const std::regex item(R"([^,\s]+)");
    for (auto it = std::sregex_iterator(list.begin(), list.end(), item); it != decltype(it)();
         ++it) {
      check(
          std::regex_match(it->str(), std::regex(R"([A-Za-z_]\w*)")),
          "'" + it->str() + "' is not the name of a method. Give it without class or parameters.");
      methods.insert(it->str());
    }
  }

  void add(const std::string& argument) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--methods=")) {
      add_methods(value);
    } else if (argument.starts_with("--out=")) {
      out = value;
    } else if (argument.starts_with("--to=")) {
      targets.emplace_back(value);
    } else if (argument == "--in-place") {
      in_place = true;
    } else {
      check(!argument.starts_with("--"), "Unknown flag " + argument + ". See --help.");
      inputs.emplace_back(argument);
    }
  }

  // Turns folders into their files, and gives each file a target.
  void plan() {
    check(!inputs.empty() &&
              (in_place ? 1 : 0) + (out.empty() ? 0 : 1) + (targets.empty() ? 0 : 1) == 1,
          "Give some files, and one of --out, --in-place and --to. See --help.");
    if (!targets.empty())
      return check(targets.size() == inputs.size(), "Give one --to for each file.");
    fs::path root = fs::current_path();
    if (!std::ranges::all_of(inputs,
                             [&](const fs::path& path) { return is_below(whole(path), root); }))
      root = fs::is_directory(inputs[0]) ? whole(inputs[0]) : whole(inputs[0]).parent_path();
    std::vector<fs::path> files;
    for (const fs::path& input : inputs) {
      while (!is_below(whole(input), root)) root = root.parent_path();
      if (fs::is_directory(input)) {
        add_files(input, files);
      } else {
        files.push_back(input);
      }
    }
    check(!files.empty(), "There is no C++ file in '" + inputs[0].string() + "'.");
    inputs = files;
    for (const fs::path& file : files) {
      targets.push_back(in_place ? file : out / whole(file).lexically_relative(root));
      check(in_place || whole(targets.back()) != whole(file),
            "--out would replace '" + file.string() + "'. Use --in-place for that.");
    }
  }

  void add_files(const fs::path& folder, std::vector<fs::path>& files) const {
    static const std::regex is_cpp(
        R"(\.(h|hh|hpp|hxx|h\+\+|cc|cpp|cxx|c\+\+|inc|inl|ipp|tcc|tpp))");
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      const fs::path& path = entry.path();
      const bool is_output = !out.empty() && is_below(whole(path), whole(out));
      if (!is_output && fs::is_regular_file(path) &&
          std::regex_match(path.extension().string(), is_cpp))
        files.push_back(path);
    }
  }

  Names methods;
  std::vector<fs::path> inputs, targets;
  fs::path out;
  bool in_place = false;
};

int run(const std::vector<std::string>& arguments) {
  if (std::ranges::count(arguments, "--help") > 0) {
    std::cout << kUsage;
    return 0;
  }
  // `bazel run` starts in a folder of its own, but relative paths are the user's.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY")) fs::current_path(folder);
  Job job;
  for (const std::string& argument : arguments) {
    if (!argument.starts_with('@')) {
      job.add(argument);
      continue;
    }
    static const std::regex line(R"([^\r\n]+)");
    const std::string list = read(argument.substr(1));
    for (auto it = std::sregex_iterator(list.begin(), list.end(), line); it != decltype(it)(); ++it)
      job.add(it->str());
  }
  job.plan();
  std::vector<Source> sources;
  sources.reserve(job.inputs.size());
  for (const fs::path& input : job.inputs)
    sources.push_back({(job.out.empty() ? input : whole(input)).string(), read(input)});
  const Rewritten result = rewrite(sources, job.methods, !job.in_place);
  for (const std::string& warning : result.warnings) std::cerr << warning << "\n";
  for (size_t i = 0; i < sources.size(); ++i) write(job.targets[i], result.texts[i]);
  return 0;
}

}  // namespace
}  // namespace torchtap::instrument

int main(int argc, char** argv) {
  try {
    return torchtap::instrument::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 2;
  }
}
