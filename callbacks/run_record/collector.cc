#include "torchtap/callbacks/run_record/collector.h"

#include <algorithm>

#include <ATen/ops/cat.h>

#include "torchtap/records/stats/on_device.h"

namespace torchtap::internal {

int32_t Collector::next_call(size_t node, Direction direction) {
  const std::scoped_lock lock(mutex_);
  return calls_[{node, direction}]++;
}

void Collector::add_summary(Source source, const at::Tensor& tensor) {
  if (closed_ || !tensor.defined()) return;
  const Timing timing(*this);
  // A complex activation is watched through its magnitude.
  const at::Tensor real = tensor.is_complex() ? tensor.detach().abs() : tensor;
  const bool scaled = source.direction == Direction::kBackward && settings.loss_scale != 1;
  at::Tensor binned;
  if (settings.histograms) {
    const at::ScalarType wide = real.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
    binned = scaled ? real.detach().to(wide).div(settings.loss_scale) : real;
  }

  Summary summary = {std::move(source)};
  at::Tensor stats_result;
  at::Tensor histogram_result;
  if (on_device(real)) {
    stats_result = summarize_on_device(real);
    if (binned.defined()) histogram_result = histogram_on_device(binned);
  } else {
    summary.stats = summarize(real);
    if (binned.defined()) summary.histogram = make_histogram(binned);
  }

  const std::scoped_lock lock(mutex_);
  const size_t index = record_.summaries.size();
  record_.summaries.push_back(std::move(summary));
  if (stats_result.defined()) pending_.push_back({Pending::kStats, index, stats_result});
  if (histogram_result.defined())
    pending_.push_back({Pending::kHistogram, index, histogram_result});
}

void Collector::add_scalar(Source source, double value) {
  const std::scoped_lock lock(mutex_);
  if (!closed_) record_.scalars.push_back({std::move(source), value});
}

void Collector::add_scalar(Source source, const at::Tensor& value) {
  TORCH_CHECK(value.defined() && value.numel() == 1, "The value recorded as '", source.name,
              "' must be a tensor of one element. Reduce it first.");
  if (!on_device(value)) return add_scalar(std::move(source), value.item<double>());
  at::Tensor result = value.detach().to(at::kDouble, false, /*copy=*/true).reshape({1});
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  pending_.push_back({Pending::kScalar, record_.scalars.size(), std::move(result)});
  record_.scalars.push_back({std::move(source)});
}

// Precondition: all are on one device.
void Collector::fetch(const std::vector<Pending>& pending) {
  std::vector<at::Tensor> results;
  results.reserve(pending.size());
  for (const Pending& each : pending) results.push_back(each.result);
  const at::Tensor all = at::cat(results).cpu();
  const auto* data = all.data_ptr<double>();
  for (const auto& [kind, index, result] : pending) {
    if (kind == Pending::kStats) record_.summaries[index].stats = read_stats(data);
    if (kind == Pending::kHistogram) record_.summaries[index].histogram = read_histogram(data);
    if (kind == Pending::kScalar) record_.scalars[index].value = *data;
    data += result.numel();
  }
}

StepRecord Collector::close() {
  const Timing timing(*this);
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  while (!pending_.empty()) {
    const at::Device device = pending_.back().result.device();
    const auto tail =
        std::ranges::partition(pending_, [&](auto& p) { return p.result.device() != device; });
    fetch({tail.begin(), tail.end()});
    pending_.erase(tail.begin(), tail.end());
  }
  for (Summary& summary : record_.summaries) {
    if (summary.source.direction == Direction::kBackward) summary.stats.divide(settings.loss_scale);
  }
  record_.step = settings.step;
  record_.phase = settings.phase;
  return std::move(record_);
}

}  // namespace torchtap::internal
