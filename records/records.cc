#include "torchtap/records/records.h"

#include <algorithm>
#include <set>
#include <utility>

#include <c10/util/Exception.h>

#include "torchtap/base/messages.h"
#include "torchtap/records/store.h"
#include "torchtap/tree/sheet.h"

namespace torchtap {
namespace {

template <typename S>
const S* find_in(const std::deque<S>& all, Direction direction, std::string_view field, Phase phase,
                 int32_t output) {
  const auto found = std::ranges::find_if(all, [&](const S& s) {
    return s.direction == direction && s.field == field && s.phase == phase && s.output == output;
  });
  return found == all.end() ? nullptr : &*found;
}

}  // namespace

const Series* ModuleRecord::find(Direction direction, std::string_view field, Phase phase,
                                 int32_t output) const {
  return find_in(series, direction, field, phase, output);
}

const internal::Store& Records::store() const {
  if (store_->catch_up) store_->catch_up();
  return *store_;
}

const Records::Modules& Records::modules() const {
  const internal::Store& all = store();
  return chosen_ ? *chosen_ : all.modules();
}

const std::vector<Finding>& Records::findings() const { return store().findings(); }
const ModuleTree& Records::tree() const { return store_->tree(); }
const RunSettings& Records::settings() const { return store_->settings; }
size_t Records::bytes() const { return store().bytes(); }
bool Records::is_thinned() const { return store().is_thinned(); }

const ModuleRecord& Records::operator[](size_t index) const {
  TORCH_CHECK(index < size(), "There are ", size(), " recorded modules, so none at ", index, ".");
  return *modules()[index];
}

bool Records::contains(std::string_view path) const {
  const ModuleRecord* module = store().find(path);
  // A slice is in the model's order too.
  return module != nullptr && std::ranges::count(std::ranges::equal_range(modules(), module->node,
                                                                          {}, &ModuleRecord::node),
                                                 module) > 0;
}

const ModuleRecord& Records::at(std::string_view path) const {
  if (contains(path)) return *store_->find(path);
  std::vector<std::string> paths;
  for (const ModuleRecord& module : *this) paths.push_back(module.path);
  TORCH_CHECK(false, "No module is recorded at '", path, "'. ",
              empty() ? "No run has started." : internal::nearest_names(path, paths));
}

std::vector<std::string> Records::fields() const {
  std::vector<std::string> fields;
  std::set<std::string_view> seen;
  for (const ModuleRecord& module : *this) {
    for (const Series& series : module.series) {
      if (seen.insert(series.field).second) fields.push_back(series.field);
    }
  }
  return fields;
}

std::vector<Point> Records::series(std::string_view path, Direction direction,
                                   std::string_view field, Phase phase, int32_t output) const {
  if (const Series* found = at(path).find(direction, field, phase, output)) return found->points;
  const auto& known = store_->fields();
  TORCH_CHECK(known.contains(field) ||
                  (known.empty() && std::ranges::count(TensorStats::kFields, field) > 0),
              "The field '", field, "' is not recorded. ",
              internal::nearest_names(field, {known.begin(), known.end()}));
  return {};
}

std::vector<HistogramPoint> Records::histograms(std::string_view path, Direction direction,
                                                Phase phase, int32_t output) const {
  const HistogramSeries* found = find_in(at(path).histograms, direction, "", phase, output);
  TORCH_CHECK(found != nullptr, "'", path, "' has no ", name_of(direction),
              " histograms. They are taken only with histograms(true) in the options.");
  return found->points;
}

const Series* Records::find_metric(std::string_view name, Phase phase) const {
  return store_->find_metric(name, phase);
}

std::vector<Point> Records::metric(std::string_view name, Phase phase) const {
  if (const Series* found = find_metric(name, phase)) return found->points;
  TORCH_CHECK(find_metric(name, Phase::kTrain) || find_metric(name, Phase::kValidation),
              "The metric '", name, "' is not recorded. ",
              store_->metrics().empty()
                  ? "A recorder holds no metrics: ask run.records(), or load the record file."
                  : internal::nearest_names(name, metric_names()));
  return {};
}

std::vector<std::string> Records::metric_names() const {
  std::vector<std::string> names;
  for (const Series& series : store_->metrics()) {
    if (series.phase == Phase::kTrain || !find_metric(series.field)) names.push_back(series.field);
  }
  std::ranges::stable_sort(names, {}, [](std::string_view name) {
    if (name == Metric::kLoss) return 0;
    if (Metric::is_of_time(name)) return 3;
    return name.starts_with(Metric::kLearningRate) || name == Metric::kGradientNorm ? 2 : 1;
  });
  return names;
}

Records Records::with(Modules modules) const {
  Records view(store_);
  view.chosen_ = std::move(modules);
  return view;
}

Records Records::slice(size_t begin, size_t end) const {
  TORCH_CHECK(begin <= end && end <= size(), "Cannot slice ", size(), " modules from ", begin,
              " to ", end, ".");
  return with({modules().data() + begin, modules().data() + end});
}

Records Records::only(std::string_view path) const { return with({&at(path)}); }

Records Records::narrow(std::string_view sheet) const {
  TORCH_CHECK(!empty(), "Cannot narrow to '", sheet, "': no module is recorded.");
  const auto matches = Sheet(sheet).matcher(tree());
  Modules kept = modules();
  std::erase_if(kept, [&](auto* module) { return !matches(module->node, module->op); });
  TORCH_CHECK(!kept.empty(), "'", sheet,
              "' matches modules of the model, but none that is recorded.");
  return with(std::move(kept));
}

}  // namespace torchtap
