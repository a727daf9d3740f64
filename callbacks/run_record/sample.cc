#include "torchtap/callbacks/run_record/sample.h"

#include "torchtap/callbacks/run_record/collector.h"
#include "torchtap/callbacks/run_record/measurements.h"
#include "torchtap/records/stats/on_device.h"

namespace torchtap::internal {
namespace {

// Takes the parts that are wanted and missing.
void complete(Measurement& m, const at::Tensor& tensor, bool on_device, bool histogram,
              double scale) {
  // A complex activation is watched through its magnitude.
  const at::Tensor real = tensor.is_complex() ? tensor.detach().abs() : tensor;
  if (!m.stats && !m.stats_result.defined()) {
    if (on_device) {
      m.stats_result = summarize_on_device(real);
    } else {
      m.stats = summarize(real);
    }
  }
  if (!histogram || m.histogram || m.histogram_result.defined()) return;
  const at::ScalarType wide = real.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  const at::Tensor binned = scale == 1 ? real : real.detach().to(wide).div(scale);
  if (on_device) {
    m.histogram_result = histogram_on_device(binned);
  } else {
    m.histogram = make_histogram(binned);
  }
}

}  // namespace

int32_t Sample::next_call(size_t node, Direction direction) {
  const std::scoped_lock lock(mutex_);
  return calls_[{node, direction}]++;
}

void Sample::add_summary(Source source, const at::Tensor& tensor) {
  if (closed_ || !tensor.defined()) return;
  const Timing timing(*this);
  Measurement m = shared_ ? shared_->find(source, tensor, this) : Measurement();
  complete(m, tensor, on_device(tensor), settings.histograms,
           source.direction == Direction::kBackward ? settings.loss_scale : 1);
  if (shared_) shared_->keep(source, tensor, this, m);

  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  const size_t index = record_.summaries.size();
  Summary& summary =
      record_.summaries.emplace_back(std::move(source), m.stats.value_or(TensorStats()));
  if (m.stats_result.defined()) pending_.push_back({Pending::kStats, index, m.stats_result});
  if (!settings.histograms) return;
  summary.histogram = std::move(m.histogram);
  if (m.histogram_result.defined())
    pending_.push_back({Pending::kHistogram, index, m.histogram_result});
}

void Sample::add_scalar(Source source, double value) {
  const std::scoped_lock lock(mutex_);
  if (!closed_) record_.scalars.push_back({std::move(source), value});
}

void Sample::add_scalar(Source source, const at::Tensor& value) {
  TORCH_CHECK(value.defined() && value.numel() == 1, "The value recorded as '", source.name,
              "' must be a tensor of one element. Reduce it first.");
  if (!on_device(value)) return add_scalar(std::move(source), value.item<double>());
  at::Tensor result = copy_of_scalar(value);
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  pending_.push_back({Pending::kScalar, record_.scalars.size(), std::move(result)});
  record_.scalars.push_back({std::move(source)});
}

bool Sample::is_on_device() {
  const std::scoped_lock lock(mutex_);
  return !pending_.empty();
}

void Sample::close(Collector& collector) {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (Pending& each : std::exchange(pending_, {})) {
    collector.add(std::move(each.result),
                  [this, kind = each.kind, index = each.index](const double* data) {
                    if (kind == Pending::kStats) record_.summaries[index].stats = read_stats(data);
                    if (kind == Pending::kHistogram)
                      record_.summaries[index].histogram = read_histogram(data);
                    if (kind == Pending::kScalar) record_.scalars[index].value = *data;
                  });
  }
}

StepRecord Sample::take() {
  for (Summary& summary : record_.summaries) {
    if (summary.source.direction == Direction::kBackward) summary.stats.divide(settings.loss_scale);
  }
  record_.step = settings.step;
  record_.phase = settings.phase;
  return std::move(record_);
}

}  // namespace torchtap::internal
