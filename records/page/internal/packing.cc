#include "torchtap/records/page/internal/packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "torchtap/records/formats/text.h"
#include "torchtap/records/store.h"

namespace torchtap::internal {
namespace {

using google::protobuf::io::CodedOutputStream;

// Appends what one of protobuf's encoders writes, which is at most ten bytes.
template <typename T>
void append(std::string& out, uint8_t* (*encode)(T, uint8_t*), std::type_identity_t<T> value) {
  std::array<uint8_t, 10> bytes = {};
  out.append(reinterpret_cast<const char*>(bytes.data()),
             encode(value, bytes.data()) - bytes.data());
}

void put(std::string& out, uint64_t value) {
  append(out, CodedOutputStream::WriteVarint64ToArray, value);
}

// The change from `last` to `value`, in zigzag encoding. `last` becomes `value`.
uint64_t difference(int64_t value, int64_t& last) {
  const uint64_t change = static_cast<uint64_t>(value) - std::exchange(last, value);
  return google::protobuf::internal::WireFormatLite::ZigZagEncode64(static_cast<int64_t>(change));
}

bool is_same(const Point& a, const Point& b) {
  return std::bit_cast<uint64_t>(a.value) == std::bit_cast<uint64_t>(b.value) &&
         a.non_finite == b.non_finite && a.call == b.call;
}

void put_points(std::string& out, std::vector<Point> points, size_t limit) {
  if (points.size() > limit) {
    const auto equals_first = [&](const Point& point) { return is_same(point, points[0]); };
    if (!points[0].non_finite && std::ranges::all_of(points, equals_first)) {
      points = {points.front(), points.back()};
    } else {
      thin(points, limit / 2);
    }
  }
  put(out, points.size());
  int64_t step = 0;
  double before = 0;
  for (const Point& point : points) {
    const double value = point.value;
    uint64_t form = 3;
    if (value == std::exchange(before, value)) {
      form = 0;
    } else if (value >= 0 && value < 0x1p28 && value == std::floor(value)) {
      form = 1;
    } else if (!std::isfinite(value) ||
               (std::abs(value) < 3e38 && static_cast<float>(value) == value)) {
      form = 2;
    }
    put(out, (difference(point.step, step) << 4) | (point.call > 0 ? 8 : 0) |
                 (point.non_finite ? 4 : 0) | form);
    if (point.call > 0) put(out, point.call);
    if (form == 1) put(out, static_cast<uint64_t>(value));
    if (form == 2)
      append(out, CodedOutputStream::WriteLittleEndian32ToArray,
             std::bit_cast<uint32_t>(static_cast<float>(value)));
    if (form == 3)
      append(out, CodedOutputStream::WriteLittleEndian64ToArray, std::bit_cast<uint64_t>(value));
  }
}

// A thinned series keeps evenly spaced points, with a bin for each power of two. Those have the
// index of the outermost of their four.
void put_points(std::string& out, const std::vector<const HistogramPoint*>& points, size_t limit,
                bool is_coarse) {
  const size_t count = std::min(points.size(), limit);
  put(out, count);
  int64_t step = 0;
  for (size_t i = 0; i < count; ++i) {
    const HistogramPoint& point = *points[i * (points.size() - 1) / std::max<size_t>(count - 1, 1)];
    std::vector<Histogram::Bin> bins;
    for (auto [index, values] : point.histogram.bins) {
      if (is_coarse) index = (index + (index < 0 ? -3 : 3)) / 4 * 4;
      if (bins.empty() || bins.back().index != index) bins.push_back({index, 0});
      bins.back().count += values;
    }
    put(out, difference(point.step, step));
    put(out, point.call);
    put(out, bins.size());
    for (int64_t last = 0; const Histogram::Bin& bin : bins) {
      put(out, difference(bin.index, last));
      put(out, bin.count);
    }
  }
}

class Packer {
 public:
  Packer(const Records& records, const PlotOptions& options)
      : records_(records), options_(options) {
    const std::vector<std::string> metrics = records.metric_names();
    const auto is_named = [&](const std::string& name) { return is_shown(name); };
    const bool shows_all = std::ranges::none_of(metrics, is_named);
    for (const std::string& name : metrics) {
      for (const Phase phase : {Phase::kTrain, Phase::kValidation}) {
        const Series* series = records.find_metric(name, phase);
        if (series != nullptr && (shows_all || is_shown(name))) metrics_.push_back(series);
      }
    }
  }

  PackedRun pack(const NamedRun& run, size_t bytes) {
    const std::string modules = list_modules();
    const size_t names = modules.size() + (16 * records_.size());  // With their offsets.
    size_t room = (bytes - std::min(bytes / 2, names)) / 4 * 3;
    const std::string metrics = fit(room, room / 5, [&](Pack& pack) { put_group(pack, metrics_); });
    const std::string histograms = fit(room, room / 3, [&](Pack& pack) {
      for (const ModuleRecord& module : records_) put_group(pack, shown(module.histograms));
    });
    const std::string lines = fit(room, room, [&](Pack& pack) {
      for (const ModuleRecord& module : records_) put_group(pack, shown(module.series));
    });
    return {absl::StrFormat(R"({"name":%s,"first":%d,"last":%d,"fields":[%s],"modules":[%s],)"
                            R"("metrics":%s,"histograms":%s,"lines":%s})",
                            json_string(run.name), std::min(first_, last_), last_,
                            absl::StrJoin(fields_, ","), modules, metrics, histograms, lines),
            is_thinned_ || records_.is_thinned(), first_ <= last_};
  }

 private:
  struct Pack {
    size_t limit;  // Of points in a series.
    std::string bytes = {};
    std::vector<size_t> offsets = {};
    size_t longest = 0;
    bool is_thinned() const { return limit != SIZE_MAX; }
  };

  bool is_shown(const std::string& field) const {
    return options_.fields().empty() || std::ranges::count(options_.fields(), field) > 0;
  }

  template <typename S>
  std::vector<const S*> shown(const std::deque<S>& all) const {
    std::vector<const S*> found;
    for (const S& series : all) {
      if ((options_.phase() == Phase::kTrain || series.phase == options_.phase()) &&
          (std::is_same_v<S, HistogramSeries> || is_shown(series.field)))
        found.push_back(&series);
    }
    return found;
  }

  bool takes(int64_t step) {
    if (step < options_.from_step() || step >= options_.until_step()) return false;
    first_ = std::min(first_, step);
    last_ = std::max(last_, step);
    return true;
  }

  void put_series(Pack& pack, const Series& series) {
    std::vector<Point> points;
    for (Point point : series.points) {
      if (!takes(point.step)) continue;
      if (options_.transform()) point.value = options_.transform()(point.value);
      point.non_finite |= !std::isfinite(point.value);
      points.push_back(point);
    }
    pack.longest = std::max(pack.longest, points.size());
    put_points(pack.bytes, std::move(points), pack.limit);
  }

  void put_series(Pack& pack, const HistogramSeries& series) {
    std::vector<const HistogramPoint*> points;
    for (const HistogramPoint& point : series.points) {
      if (takes(point.step)) points.push_back(&point);
    }
    pack.longest = std::max(pack.longest, points.size());
    put_points(pack.bytes, points, pack.limit, pack.is_thinned());
  }

  template <typename S>
  void put_group(Pack& pack, const std::vector<const S*>& group) {
    pack.offsets.push_back(pack.bytes.size());
    put(pack.bytes, group.size());
    for (const S* series : group) {
      const auto [field, is_new] = field_numbers_.try_emplace(series->field, fields_.size());
      if (is_new) fields_.push_back(json_string(series->field));
      put(pack.bytes, field->second);
      put(pack.bytes, (series->direction == Direction::kBackward ? 1 : 0) |
                          (series->phase == Phase::kValidation ? 2 : 0));
      put(pack.bytes, static_cast<uint32_t>(series->output));
      put_series(pack, *series);
    }
  }

  // The pack's JSON. It takes what it has used from `room`.
  std::string fit(size_t& room, size_t most, absl::FunctionRef<void(Pack&)> fill) {
    constexpr size_t kFewest = 2;
    Pack pack = {SIZE_MAX};
    for (fill(pack); pack.bytes.size() > most && pack.limit > kFewest; fill(pack)) {
      const double share = static_cast<double>(most) / static_cast<double>(pack.bytes.size());
      const auto points = static_cast<double>(std::min(pack.limit, pack.longest));
      pack = {std::max(kFewest, static_cast<size_t>(0.95 * share * points))};
    }
    room -= std::min(room, pack.bytes.size());
    is_thinned_ |= pack.is_thinned();
    return absl::StrFormat(R"({"thinned":%v,"offsets":[%s],"bytes":"%s"})", pack.is_thinned(),
                           absl::StrJoin(pack.offsets, ","), absl::Base64Escape(pack.bytes));
  }

  // Each is [name, type, its parent's place in this list, its group or -1, the order of its calls].
  // Modules without series are listed where they hold others.
  std::string list_modules() const {
    const ModuleTree& tree = records_.tree();
    std::vector<std::string> entries;
    absl::flat_hash_map<size_t, int64_t> places;
    const auto add = [&](const std::string& name, const std::string& type, int64_t parent,
                         int64_t group, const std::vector<size_t>& order) {
      entries.push_back(absl::StrFormat("[%s,%s,%d,%d,[%s]]", json_string(name), json_string(type),
                                        parent, group, absl::StrJoin(order, ",")));
      return std::ssize(entries) - 1;
    };
    for (int64_t group = 0; const ModuleRecord& module : records_) {
      std::vector<size_t> missing;
      for (size_t node = module.node; !places.contains(node); node = tree.nodes[node].parent) {
        missing.insert(missing.begin(), node);
        if (node == 0) break;
      }
      for (const size_t node : missing) {
        const auto& [name, type, parent, first] = tree.nodes[node];
        const bool is_own = node == module.node && module.op.empty();
        const int64_t place =
            add(name, type, node == 0 ? -1 : places.at(parent), is_own ? group : -1,
                is_own ? module.order : std::vector<size_t>());
        places.emplace(node, place);
      }
      if (!module.op.empty())
        add("::" + module.op, module.op, places.at(module.node), group, module.order);
      ++group;
    }
    return absl::StrJoin(entries, ",");
  }

  const Records& records_;
  const PlotOptions& options_;
  std::vector<const Series*> metrics_;
  std::vector<std::string> fields_;  // As JSON.
  absl::flat_hash_map<std::string, size_t> field_numbers_;
  int64_t first_ = INT64_MAX, last_ = 0;
  bool is_thinned_ = false;
};

}  // namespace

PackedRun pack(const NamedRun& run, const PlotOptions& options, size_t bytes) {
  return Packer(run.records, options).pack(run, bytes);
}

}  // namespace torchtap::internal
