#include "torchtap/records/formats/internal/events.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "torchtap/base/text_table.h"
#include "torchtap/records/formats/event.pb.h"
#include "torchtap/records/formats/text.h"
#include "torchtap/records/values.h"

namespace torchtap::internal::events {
namespace {

constexpr int64_t kEvery = 4;

board::Event event_at(int64_t step, double wall_time) {
  board::Event event;
  event.set_wall_time(wall_time);
  event.set_step(step);
  return event;
}

// TensorBoard groups tags by what comes before the first slash. It cannot read one that is not
// UTF-8.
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
  // TensorBoard draws 30 equal buckets, so the many narrow bins around 0 can be merged. A bucket
  // starts where the one before it ends, so a wide gap needs an empty one.
  const double narrowest = (stats.max - stats.min) / 30;
  double start = 0;  // Of the latest bucket.
  for (const Histogram::Bin& bin : histogram.bins) {
    const int last = out.counts_size() - 1;
    if (last >= 0 && bin.upper() - start <= narrowest) {
      out.set_upper_edges(last, bin.upper());
      out.set_counts(last, out.counts(last) + static_cast<double>(bin.count));
      continue;
    }
    if (last >= 0 && out.upper_edges(last) < bin.lower()) {
      out.add_upper_edges(bin.lower());
      out.add_counts(0);
    }
    start = bin.lower();
    out.add_upper_edges(bin.upper());
    out.add_counts(static_cast<double>(bin.count));
  }
}

bool is_count(std::string_view field) {
  const std::string_view name = field.substr(field.rfind('/') + 1);
  return name == "count" || name == "zeros" || name == "nans" || name == "infs";
}

}  // namespace

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string version() {
  board::Event event = event_at(0, seconds_now());
  event.set_file_version("brain.Event:2");
  return event.SerializeAsString();
}

std::string restart(int64_t step, double wall_time) {
  board::Event event = event_at(step, wall_time);
  event.mutable_session()->set_status(1);
  return event.SerializeAsString();
}

std::string RecordEncoder::encode(const StepRecord& record, double wall_time) {
  google::protobuf::Arena arena;
  auto& event = *google::protobuf::Arena::Create<board::Event>(&arena);
  event.set_wall_time(wall_time);
  event.set_step(record.step);
  const auto add = [&](std::string name) {
    board::Value* value = event.mutable_values()->add_value();
    value->set_tag(std::move(name));
    return value;
  };
  for_each_value(record, [&](const Source& source, const std::string& field, double value) {
    std::string name = tag(tree_, record.phase, source, field);
    if (is_count(field)) {
      Seen& seen = seen_[name];
      const bool has_changed = std::exchange(seen.latest, value) != value;
      if (seen.samples++ % kEvery != 0 && !has_changed) return;
    }
    add(std::move(name))->set_scalar(static_cast<float>(value));
  });
  for (const auto& [source, stats, histogram] : record.summaries) {
    if (!histogram || histogram->bins.empty()) continue;
    std::string name = tag(tree_, record.phase, source,
                           source.name.empty() ? "histogram" : source.name + ".histogram");
    if (seen_[name].samples++ % kEvery == 0)
      fill(*add(std::move(name))->mutable_histogram(), *histogram, stats);
  }
  return event.SerializeAsString();
}

std::string encode(const MetricRecord& record, double wall_time) {
  // Clearing a message keeps its memory, which the next step's metrics fit.
  thread_local board::Event event;
  event.set_wall_time(wall_time);
  event.set_step(record.step);
  event.mutable_values()->Clear();
  for (const Metric& metric : record.metrics) {
    board::Value& value = *event.mutable_values()->add_value();
    absl::StrAppend(value.mutable_tag(), prefix(record.phase), "metric/", as_utf8(metric.name));
    value.set_scalar(static_cast<float>(metric.value));
  }
  return event.SerializeAsString();
}

std::string text(const std::string& tag, const std::vector<std::string>& lines, int64_t step,
                 double wall_time) {
  board::Event event = event_at(step, wall_time);
  board::Value& value = *event.mutable_values()->add_value();
  value.set_tag(as_utf8(tag));
  value.mutable_metadata()->mutable_plugin()->set_name("text");
  value.mutable_text()->set_dtype(7);
  std::string& markdown = *value.mutable_text()->add_strings();
  // Indented lines are a block of code, in which nothing is markup.
  for (const std::string& line : lines)
    absl::StrAppend(&markdown, "    ", as_utf8(printable(line)), "\n");
  return event.SerializeAsString();
}

std::optional<Position> position_of(const std::string& payload) {
  board::Event event;
  if (!event.ParseFromString(payload) || event.values().value_size() == 0) return std::nullopt;
  const board::Value& first = event.values().value(0);
  const bool validates = first.tag().starts_with(prefix(Phase::kValidation));
  return Position{event.step(), validates ? Phase::kValidation : Phase::kTrain};
}

}  // namespace torchtap::internal::events
