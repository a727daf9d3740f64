#include "torchtap/records/formats/csv.h"

#include <cmath>
#include <ostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "torchtap/tree/operator_path.h"

namespace torchtap {
namespace {

// A spreadsheet would read "1.10" as a number and "=A1" as a formula, even in quotes. An
// apostrophe in front keeps them text.
std::string text_cell(const std::string& text) {
  const std::string lower = absl::AsciiStrToLower(text);
  const bool is_plain = text.empty() || ((absl::ascii_isalpha(text[0]) || text[0] == '_') &&
                                         lower != "true" && lower != "false");
  return (is_plain ? "\"" : "\"'") + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + "\"";
}

// The columns from the path to the call.
std::string place_cells(const ModuleTree& tree, const Source* source) {
  if (source == nullptr) return R"("","",metric,0,0)";
  return absl::StrFormat("%s,%s,%s,%d,%d",
                         text_cell(internal::operator_path(tree.path(source->node), source->op)),
                         text_cell(source->op.empty() ? tree.nodes[source->node].type : source->op),
                         name_of(source->direction), source->output, source->call);
}

}  // namespace

void write_csv(RecordReader& reader, const std::string& sheet, const LoadOptions& steps,
               std::ostream& out) {
  internal::ValueStream values(reader, {sheet, steps});
  write_csv(values, out);
}

void internal::write_csv(ValueStream& values, std::ostream& out) {
  out << "step,phase,path,type,direction,output,call,field,value\n";
  const auto write_row = [&](const StreamedValue& value) {
    out << absl::StreamFormat(
        "%d,%s,%s,%s,%s\n", value.step, name_of(value.phase),
        place_cells(values.reader().tree(), value.source), text_cell(value.field),
        std::isnan(value.number) ? "nan" : absl::StrFormat("%.17g", value.number));
  };
  while (values.advance(write_row)) {
  }
}

}  // namespace torchtap
