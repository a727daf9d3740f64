#include "torchtap/tools/report_flags.h"

#include <map>
#include <optional>

#include <c10/util/Exception.h>

#include "absl/flags/flag.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "torchtap/records/formats/follow.h"

ABSL_FLAG(std::string, format, "",
          "table, html, csv or jsonl. By default, by the extension of --out, or else table.");
ABSL_FLAG(std::string, out, "", "The file to write. By default, standard output.");
ABSL_FLAG(std::string, select, "", "A selector, such as '#features > Conv2d'.");
ABSL_FLAG(std::string, steps, "", "FROM:UNTIL, without the end. Either may be left out.");
ABSL_FLAG(std::string, fields, "", "The fields and metrics to show, with commas between.");
ABSL_FLAG(bool, log_scale, false, "For html: open with magnitudes on a logarithmic axis.");
ABSL_FLAG(bool, validation, false, "Show the validation phase.");
ABSL_FLAG(bool, compare, false,
          "Name the first step and layer, or metric, where two runs diverge.");
ABSL_FLAG(std::optional<double>, tolerance, std::nullopt,
          "For several runs: the relative difference that is let pass. By default 1e-6.");
ABSL_FLAG(bool, follow, false, "Go on showing a run in progress, until it ends.");
ABSL_FLAG(bool, fail_on_findings, false, "Exit with 1 if there is a finding.");

namespace torchtap {
namespace {

Format format_of(const std::string& flag, const std::filesystem::path& out) {
  const std::map<std::string, Format> known = {
      {"table", Format::kTable},       {"html", Format::kHtml},
      {"csv", Format::kCsv},           {"jsonl", Format::kJsonLines},
      {".html", Format::kHtml},        {".htm", Format::kHtml},
      {".csv", Format::kCsv},          {".jsonl", Format::kJsonLines},
      {".ndjson", Format::kJsonLines}, {".json", Format::kJsonLines}};
  const std::string name(absl::StripAsciiWhitespace(flag));
  const auto found =
      known.find(absl::AsciiStrToLower(name.empty() ? out.extension().string() : name));
  TORCH_CHECK(name.empty() || found != known.end(), "--format is '", name,
              "'. It must be table, html, csv or jsonl.");
  return found == known.end() ? Format::kTable : found->second;
}

void check(const ReportFlags& flags) {
  const bool is_page = flags.format == Format::kHtml;
  const size_t runs = flags.runs.size();
  TORCH_CHECK(!flags.compare || runs == 2, "--compare takes two record files.");
  TORCH_CHECK(
      runs == 1 || flags.compare || (runs > 1 && is_page),
      "Name one record file or folder. Several go with --compare, or on a page: --out=page.html.");
  TORCH_CHECK(
      !flags.compare || is_page || flags.format == Format::kTable,
      "--compare gives a sentence or a page, so --format, or the extension of --out, cannot "
      "be csv or jsonl.");
  TORCH_CHECK(is_page || !flags.log_scale, "--log_scale is only for --format=html.");
  TORCH_CHECK(runs > 1 || !absl::GetFlag(FLAGS_tolerance),
              "--tolerance needs two runs to compare.");
  TORCH_CHECK(flags.tolerance >= 0, "--tolerance must not be negative.");
  TORCH_CHECK(!flags.follow || runs == 1, "--follow takes one run, and so no --compare.");
  TORCH_CHECK(!flags.follow || !is_page || !flags.out.empty(), "--follow needs --out for a page.");
  for (const std::filesystem::path& run : flags.runs) {
    std::error_code missing;
    TORCH_CHECK(!std::filesystem::equivalent(flags.out, internal::record_file_at(run), missing),
                "--out is the record file itself.");
  }
}

}  // namespace

ReportFlags read_report_flags(const std::vector<std::string>& arguments) {
  ReportFlags flags = {
      .runs = {arguments.begin(), arguments.end()},
      .format = format_of(absl::GetFlag(FLAGS_format), absl::GetFlag(FLAGS_out)),
      .out = absl::GetFlag(FLAGS_out),
      .filter = {absl::GetFlag(FLAGS_select), parse_steps(absl::GetFlag(FLAGS_steps))},
      .log_scale = absl::GetFlag(FLAGS_log_scale),
      .compare = absl::GetFlag(FLAGS_compare),
      .follow = absl::GetFlag(FLAGS_follow),
      .fail_on_findings = absl::GetFlag(FLAGS_fail_on_findings),
      .tolerance = absl::GetFlag(FLAGS_tolerance).value_or(1e-6)};
  const std::string fields = absl::GetFlag(FLAGS_fields);
  for (const std::string_view field : absl::StrSplit(fields, ',', absl::SkipWhitespace()))
    flags.filter.fields.emplace_back(absl::StripAsciiWhitespace(field));
  if (absl::GetFlag(FLAGS_validation)) flags.filter.phase = Phase::kValidation;
  check(flags);
  return flags;
}

}  // namespace torchtap
