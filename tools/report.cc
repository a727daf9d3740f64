// Turns record files into a table, a page or CSV, and compares two runs.

#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "torchtap/base/replace_file.h"
#include "torchtap/base/text_table.h"
#include "torchtap/records/compare.h"
#include "torchtap/records/formats/csv.h"
#include "torchtap/records/page/html.h"
#include "torchtap/tools/command_line.h"
#include "torchtap/tree/sheet.h"

ABSL_FLAG(std::string, format, "table", "table, html or csv");
ABSL_FLAG(std::string, out, "", "The file to write. By default, standard output.");
ABSL_FLAG(std::string, select, "", "A selector, such as '#features > Conv2d'.");
ABSL_FLAG(std::string, steps, "", "FROM:UNTIL, without the end. Either may be left out.");
ABSL_FLAG(std::string, fields, "",
          "For html: the fields and metrics to plot, with commas between.");
ABSL_FLAG(bool, log_scale, false, "For html: plot magnitudes on a logarithmic axis.");
ABSL_FLAG(bool, validation, false, "For html: plot the validation phase.");
ABSL_FLAG(bool, compare, false,
          "Name the first step and layer, or metric, where two files diverge.");
ABSL_FLAG(double, tolerance, 1e-6, "For --compare: the relative difference that is let pass.");

namespace torchtap {
namespace {

constexpr const char* kUsage =
    "report [flags] FILE | report --compare FILE FILE\n"
    "Exit status: 0; 1 if the runs diverge; 2 on an error, or after showing a corrupt file's "
    "start.";

// A torn end is normal for a run that is under way, or was killed.
bool is_corrupt(const RecordReader& reader) {
  const std::optional<Damage>& damage = reader.damage();
  if (damage) std::cerr << damage->message << " What came before it is shown.\n";
  return damage && !damage->is_torn_end;
}

int compare(const std::vector<std::string>& files, const LoadOptions& steps) {
  TORCH_CHECK(files.size() == 2, "--compare takes two record files.");
  TORCH_CHECK(absl::GetFlag(FLAGS_tolerance) >= 0, "--tolerance must not be negative.");
  RecordReader a(files[0]);
  RecordReader b(files[1]);
  const auto divergence =
      first_divergence(a, b, absl::GetFlag(FLAGS_select), steps, absl::GetFlag(FLAGS_tolerance));
  std::cout << internal::printable(divergence.value_or("The runs agree on all that both recorded."))
            << "\n";
  const bool a_is_corrupt = is_corrupt(a);
  if (is_corrupt(b) || a_is_corrupt) return 2;
  return divergence ? 1 : 0;
}

PlotOptions plot_options(const std::string& title) {
  PlotOptions options;
  const std::string fields = absl::GetFlag(FLAGS_fields);
  for (const std::string_view field : absl::StrSplit(fields, ',', absl::SkipWhitespace())) {
    options.fields().emplace_back(absl::StripAsciiWhitespace(field));
  }
  return options.title(title)
      .log_scale(absl::GetFlag(FLAGS_log_scale))
      .phase(absl::GetFlag(FLAGS_validation) ? Phase::kValidation : Phase::kTrain);
}

int report(const std::vector<std::string>& files) {
  const LoadOptions steps = parse_steps(absl::GetFlag(FLAGS_steps));
  if (absl::GetFlag(FLAGS_compare)) return compare(files, steps);
  TORCH_CHECK(files.size() == 1, "Name one record file. Usage: ", kUsage);
  const std::string format(
      absl::StripAsciiWhitespace(absl::AsciiStrToLower(absl::GetFlag(FLAGS_format))));
  TORCH_CHECK(format == "table" || format == "html" || format == "csv", "--format is '", format,
              "'. It must be table, html or csv.");
  const std::string sheet = absl::GetFlag(FLAGS_select);
  const std::string out = absl::GetFlag(FLAGS_out);
  RecordReader reader(files[0]);
  TORCH_CHECK(!std::filesystem::exists(out) || !std::filesystem::equivalent(out, files[0]),
              "--out is the record file itself.");

  // Whatever can be refused is refused before an existing file is overwritten.
  std::ostringstream text;
  if (format == "csv") {
    if (!sheet.empty() && !reader.tree().nodes.empty()) Sheet(sheet).match(reader.tree());
  } else {
    const Records all = reader.load(steps);
    TORCH_CHECK(!all.empty() || !all.findings().empty() || !all.metric_names().empty(), files[0],
                " holds no record in the chosen steps. ",
                reader.damage().value_or(Damage{}).message);
    const Records records = sheet.empty() ? all : all.narrow(sheet);
    if (format == "html") text << to_html(records, plot_options(files[0]));
    if (format == "table") text << records;
  }
  const auto produce = [&](std::ostream& stream) {
    if (format == "csv") write_csv(reader, sheet, steps, stream);
    stream << text.str() << std::flush;
  };
  if (out.empty()) {
    produce(std::cout);
    TORCH_CHECK(std::cout.good(), "Cannot write the output.");
  } else {
    internal::replace_file_with_text(out, produce);
  }
  return is_corrupt(reader) ? 2 : 0;
}

}  // namespace
}  // namespace torchtap

int main(int argc, char** argv) {
  return torchtap::run_program(argc, argv, torchtap::kUsage, torchtap::report);
}
