#include "torchtap/records/formats/tensorboard_writer.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <set>
#include <utility>
#include <vector>

#include <c10/util/Exception.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "re2/re2.h"
#include "torchtap/records/formats/event.pb.h"
#include "torchtap/records/formats/internal/frame_file.h"
#include "torchtap/records/formats/internal/framing.h"
#include "torchtap/records/values.h"

namespace torchtap {
namespace {

using Clock = std::chrono::system_clock;

double seconds_now() {
  return std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
}

// TensorBoard cannot read an event that holds a tag that is not UTF-8, so such a tag is escaped.
std::string as_utf8(std::string text) {
  static const LazyRE2 kUtf8 = {
      R"((?:[\x00-\x7f]|(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|)"
      R"((?:[\xe1-\xec\xee\xef]|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f]))"
      R"([\x80-\xbf])[\x80-\xbf])*)",
      RE2::Latin1};
  if (std::ranges::all_of(text, absl::ascii_isascii) || RE2::FullMatch(text, *kUtf8)) return text;
  return absl::CHexEscape(text);
}

std::string_view prefix(Phase phase) { return phase == Phase::kTrain ? "" : "validation."; }

// TensorBoard groups tags by what comes before the first slash.
std::string tag(const ModuleTree& tree, Phase phase, const Source& source, std::string field) {
  std::ranges::replace(field, '/', '.');
  std::string text = absl::StrCat(prefix(phase), name_of(source.direction), ".", field, "/",
                                  source.node == 0 ? "(root)" : tree.path(source.node));
  if (!source.op.empty()) absl::StrAppend(&text, "::", source.op);
  if (source.output != 0) absl::StrAppend(&text, ".out", source.output);
  if (source.call != 0) absl::StrAppend(&text, ".call", source.call);
  return as_utf8(std::move(text));
}

void fill(board::Buckets& out, const Histogram& histogram, const TensorStats& stats) {
  out.set_min(stats.min);
  out.set_max(stats.max);
  out.set_count(static_cast<double>(histogram.count()));
  out.set_sum(stats.mean * out.count());
  out.set_sum_of_squares(stats.l2 * stats.l2);
  // A bucket starts where the one before it ends, so a gap needs an empty bucket.
  for (const Histogram::Bin& bin : histogram.bins) {
    if (!out.upper_edges().empty() && *out.upper_edges().rbegin() < bin.lower()) {
      out.add_upper_edges(bin.lower());
      out.add_counts(0);
    }
    out.add_upper_edges(bin.upper());
    out.add_counts(static_cast<double>(bin.count));
  }
}

std::string encode(const ModuleTree& tree, const StepRecord& record, double wall_time) {
  google::protobuf::Arena arena;
  auto& event = *google::protobuf::Arena::Create<board::Event>(&arena);
  event.set_wall_time(wall_time);
  event.set_step(record.step);
  const auto add = [&](const Source& source, const std::string& field) {
    board::Value* value = event.mutable_values()->add_value();
    value->set_tag(tag(tree, record.phase, source, field));
    return value;
  };
  internal::for_each_value(record,
                           [&](const Source& source, const std::string& field, double value) {
                             add(source, field)->set_scalar(static_cast<float>(value));
                           });
  for (const auto& [source, stats, histogram] : record.summaries) {
    if (!histogram || histogram->bins.empty()) continue;
    const std::string field = source.name.empty() ? "histogram" : source.name + ".histogram";
    fill(*add(source, field)->mutable_histogram(), *histogram, stats);
  }
  return event.SerializeAsString();
}

std::string encode(const MetricRecord& record, double wall_time) {
  board::Event event;
  event.set_wall_time(wall_time);
  event.set_step(record.step);
  for (const Metric& metric : record.metrics) {
    board::Value& value = *event.mutable_values()->add_value();
    value.set_tag(as_utf8(absl::StrCat(prefix(record.phase), "metric/", metric.name)));
    value.set_scalar(static_cast<float>(metric.value));
  }
  return event.SerializeAsString();
}

// When a run starts again at a step, TensorBoard drops all from there on. But the validation pass
// that carries this step came before, so its events are read back, to be written again.
std::vector<std::string> validation_events(const std::filesystem::path& folder, int64_t step) {
  std::set<std::filesystem::path, std::greater<>> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (absl::StrContains(entry.path().filename().native(), ".torchtap.")) files.insert(entry);
  }
  std::vector<std::string> events;
  for (const std::filesystem::path& file : files) {
    std::ifstream in(file, std::ios::binary);
    board::Event event;
    for (std::string payload;
         step > 0 && internal::read_frame(in, payload) == internal::FrameStatus::kOk;) {
      if (event.ParseFromString(payload) && event.step() == step &&
          event.values().value_size() > 0 &&
          event.values().value(0).tag().starts_with(prefix(Phase::kValidation)))
        events.push_back(payload);
    }
    if (!events.empty()) break;
  }
  return events;
}

}  // namespace

TensorBoardWriter::TensorBoardWriter(std::filesystem::path folder, const WriterOptions& options)
    : folder_(std::move(folder)), options_(options) {}

TensorBoardWriter::~TensorBoardWriter() = default;

int64_t TensorBoardWriter::start(const ModuleTree& tree) {
  if (users_ == 0) {
    // TensorBoard reads a folder's files in the order of their names.
    const auto now =
        std::chrono::duration_cast<std::chrono::microseconds>(Clock::now().time_since_epoch());
    const std::string name =
        absl::StrCat("events.out.tfevents.", now.count() / 1000000, ".",
                     absl::Dec(now.count() % 1000000, absl::kZeroPad6), ".torchtap.", getpid());
    auto file = internal::FrameFile::open(folder_ / name, options_);
    file->append([] {
      board::Event event;
      event.set_wall_time(seconds_now());
      event.set_file_version("brain.Event:2");
      return event.SerializeAsString();
    });
    file->flush();
    tree_ = tree;
    file_ = std::move(file);
  }
  TORCH_CHECK(tree.nodes == tree_.nodes, "Recorders of different models cannot share ", folder_,
              ".");
  ++users_;
  return 0;
}

internal::FrameFile& TensorBoardWriter::file() const {
  TORCH_CHECK(file_, "The TensorBoardWriter for ", folder_, " has not been started.");
  return *file_;
}

void TensorBoardWriter::rewind(int64_t step) {
  file().append([step, now = seconds_now()] {
    board::Event event;
    event.set_wall_time(now);
    event.set_step(step);
    event.mutable_session()->set_status(1);
    return event.SerializeAsString();
  });
  for (std::string& event : validation_events(folder_, step))
    file().append([event = std::move(event)] { return event; });
}

void TensorBoardWriter::write(std::shared_ptr<const StepRecord> record) {
  file().append([this, record = std::move(record), now = seconds_now()] {
    return encode(tree_, *record, now);
  });
}

void TensorBoardWriter::write_metrics(const std::shared_ptr<const MetricRecord>& record) {
  file().append([record, now = seconds_now()] { return encode(*record, now); });
}

std::function<void()> TensorBoardWriter::barrier() { return file().barrier(); }

void TensorBoardWriter::finish(int64_t /*next_step*/) {
  if (--users_ == 0) std::exchange(file_, nullptr)->flush();
}

}  // namespace torchtap
