#include "torchtap/callbacks/recording/metric_log.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "absl/strings/ascii.h"

namespace torchtap::internal {

MetricLog::Name& MetricLog::add_name(std::string_view name, From from) {
  if (from == From::kLoop) {
    TORCH_CHECK(!absl::StripAsciiWhitespace(name).empty(), "Cannot log the metric '", name,
                "': its name is empty. Give it one.");
    TORCH_CHECK(own_names_ < kMaxNames && name.size() <= kMaxNameBytes - name_bytes_,
                "Cannot log the metric '", name.substr(0, 200),
                "': a run may have 100,000 distinct names, ",
                "of 16 MiB in all. Is a step number part of the name? Leave it out: every value is "
                "recorded with its step.");
    ++own_names_;
    name_bytes_ += name.size();
  }
  return names_[name];
}

Metric* MetricLog::place(std::string_view name, double weight, From from) {
  TORCH_CHECK(open_, "Cannot log the metric '", name, "': the run has ended.");
  TORCH_CHECK(weight >= 0 && std::isfinite(weight), "Cannot log the metric '", name,
              "' with the weight ", weight,
              ". A weight is finite and not negative, such as the number of examples.");
  const auto found = names_.find(name);
  Name& known = found != names_.end() ? found->second : add_name(name, from);
  const bool is_there = std::exchange(known.record, record_) == record_;
  if (is_there && known.from == From::kLoop && from == From::kRun) return nullptr;
  // A value may still be on its way to the run's metric, which so loses its name and not its place.
  if (is_there && known.from != from) open_->metrics[known.index].name.clear();
  if (std::exchange(known.from, from) != from || !is_there) {
    known.index = open_->metrics.size();
    open_->metrics.emplace_back(std::string(name), 0, 0);
  }
  return &open_->metrics[known.index];
}

void MetricLog::log(std::string_view name, double value, double weight, From from) {
  const std::scoped_lock lock(mutex_);
  if (Metric* metric = place(name, weight, from)) metric->merge(value, weight);
}

void MetricLog::log(std::string_view name, const at::Tensor& value, double weight, From from) {
  TORCH_CHECK(value.defined(), "Cannot log the metric '", name, "': the tensor is undefined.");
  TORCH_CHECK(value.numel() == 1, "Cannot log the metric '", name, "': the tensor has ",
              value.numel(),
              " elements, and a metric is one. Reduce it first, with mean() for instance.");
  TORCH_CHECK(!value.is_complex() && !value.is_meta(), "Cannot log the metric '", name,
              "': a complex or meta tensor has no real value.");
  const at::Tensor dense = value.layout() == at::kStrided ? value : value.detach().to_dense();
  if (dense.is_cpu()) return log(name, dense.item<double>(), weight, from);
  if (!is_capturing(dense.device())) log(name, value_of(dense), weight, from);
}

void MetricLog::log(std::string_view name, OnDevice<double> value, double weight, From from) {
  const std::scoped_lock lock(mutex_);
  if (const Metric* metric = place(name, weight, from)) {
    on_device_.emplace_back(open_, metric - open_->metrics.data(), weight, std::move(value));
  }
}

void MetricLog::log_unless_finite(std::string_view name, OnDevice<double> value) {
  const std::scoped_lock lock(mutex_);
  if (const Metric* metric = place(name, 1, From::kRun))
    on_device_.emplace_back(open_, metric - open_->metrics.data(), 1, std::move(value), false);
}

void MetricLog::adopt(MetricLog& other) {
  const std::scoped_lock lock(mutex_, other.mutex_);
  std::ranges::move(std::exchange(other.closed_, {}), std::back_inserter(closed_));
  std::ranges::move(std::exchange(other.on_device_, {}), std::back_inserter(on_device_));
}

void MetricLog::begin_record() {
  const size_t size = open_->metrics.size();
  open_ = std::make_shared<MetricRecord>();
  open_->metrics.reserve(size);
  ++record_;
}

void MetricLog::close(int64_t step, Phase phase) {
  const std::scoped_lock lock(mutex_);
  if (!open_ || open_->metrics.empty()) return;
  open_->step = step;
  open_->phase = phase;
  closed_.push_back(open_);
  begin_record();
}

void MetricLog::discard() {
  const std::scoped_lock lock(mutex_);
  begin_record();
}

void MetricLog::end() {
  const std::scoped_lock lock(mutex_);
  open_ = nullptr;
  on_device_.clear();
}

size_t MetricLog::num_on_device() {
  const std::scoped_lock lock(mutex_);
  return on_device_.size();
}

void MetricLog::read_with(Collector& collector) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [record, index, weight, value, may_be_finite] : std::exchange(on_device_, {})) {
    collector.add(value, [this, record, index, weight, may_be_finite](double arrived) {
      if (!may_be_finite && std::isfinite(arrived)) return;
      const std::scoped_lock again(mutex_);
      record->metrics[index].merge(arrived, weight);
    });
  }
}

MetricLog::Records MetricLog::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(closed_, {});
}

std::vector<MetricRecord> MetricLog::settle(const Records& records) {
  std::vector<MetricRecord> whole;
  whole.reserve(records.size());
  for (const auto& record : records) {
    std::erase_if(record->metrics,
                  [](const Metric& metric) { return metric.weight == 0 || metric.name.empty(); });
    if (!record->metrics.empty()) whole.push_back(std::move(*record));
  }
  return whole;
}

}  // namespace torchtap::internal
