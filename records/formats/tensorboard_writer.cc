#include "torchtap/records/formats/tensorboard_writer.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include <c10/util/Exception.h>

#include "absl/strings/str_cat.h"
#include "torchtap/records/formats/event.pb.h"
#include "torchtap/records/formats/internal/frame_file.h"
#include "torchtap/records/values.h"

namespace torchtap {
namespace {

using Clock = std::chrono::system_clock;

double seconds_now() {
  return std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
}

// TensorBoard groups tags by what comes before the first slash.
std::string tag(const ModuleTree& tree, Phase phase, const Source& source, std::string field) {
  std::ranges::replace(field, '/', '.');
  std::string text =
      absl::StrCat(phase == Phase::kTrain ? "" : "validation.", name_of(source.direction), ".",
                   field, "/", source.node == 0 ? "(root)" : tree.path(source.node));
  if (source.output != 0) absl::StrAppend(&text, ".out", source.output);
  if (source.call != 0) absl::StrAppend(&text, ".call", source.call);
  return text;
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
    auto file = std::make_unique<internal::FrameFile>(folder_ / name, options_);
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

void TensorBoardWriter::write(std::shared_ptr<const StepRecord> record) {
  TORCH_CHECK(file_, "The TensorBoardWriter for ", folder_, " has not been started.");
  file_->append([this, record = std::move(record), now = seconds_now()] {
    return encode(tree_, *record, now);
  });
}

void TensorBoardWriter::finish(int64_t /*next_step*/) {
  if (--users_ == 0) std::exchange(file_, nullptr)->flush();
}

}  // namespace torchtap
