// Statistics from ATen's operators, in few kernels and in the values' own precision.
//
// Note [Spread in single precision]
// What is not finite is first replaced by the lowest finite value. The spread is then taken of the
// distances from that value, scaled to at most 2, so that no offset cancels and no square leaves
// the range. The replacements are zeros there, which the host takes out again. The mean comes from
// a plain sum, since distances from a far outlier have lost its digits. They serve only where that
// sum is not finite.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/var_mean.h>
#include <ATen/ops/where.h>

#include "torchtap/records/stats/internal/dense_values.h"
#include "torchtap/records/stats/on_device.h"

namespace torchtap::internal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A column of -inf, the largest finite value and +inf, on the tensor's device and in its dtype.
at::Tensor edges_for(const at::Tensor& x) {
  static std::mutex mutex;
  static auto* const known = new std::map<std::pair<std::string, at::ScalarType>, at::Tensor>;
  const std::scoped_lock lock(mutex);
  at::Tensor& edges = (*known)[{x.device().str(), x.scalar_type()}];
  if (!edges.defined()) {
    const at::Tensor all = at::tensor({-kInfinity, kInfinity, kInfinity}).to(x.scalar_type());
    all[1].nan_to_num_();
    edges = all.view({3, 1}).to(x.device());
  }
  return edges;
}

// The results of the pieces so far, and how to read each.
struct Pieces {
  std::vector<at::Tensor> parts;
  std::vector<std::function<Moments(Arrived&)>> readers;
};

void add_counts(const at::Tensor& x, Pieces& pieces) {
  pieces.parts.push_back(x.le(edges_for(x)).count_nonzero(at::IntArrayRef{1}));
  pieces.readers.emplace_back([size = x.numel()](Arrived& data) {
    const auto lowest = data.next<int64_t>();
    const auto finite = data.next<int64_t>() - lowest;
    const auto numbers = data.next<int64_t>();
    return Moments{.finite = finite, .nans = size - numbers, .infs = numbers - finite};
  });
}

// Each value is `low + scaled * unit * factor`. See Note [Spread in single precision].
struct Distances {
  at::Tensor scaled, unit;
  double factor;
};

// Tensors of one element have a dimension here, so that they widen what they meet.
Distances distances_from(const at::Tensor& low, const at::Tensor& finite) {
  if (finite.scalar_type() == at::kHalf) {  // Its squares fit a float as they are.
    const at::Tensor wide = low.to(at::kFloat).view({1});
    return {finite.sub(wide), wide.new_ones({}), 1};
  }
  if (finite.scalar_type() == at::kBFloat16) {  // A float has the digits to divide first.
    const at::Tensor unit = at::linalg_vector_norm(finite, kInfinity, 0, true, at::kFloat);
    return {low.div(unit).addcdiv(finite, unit, -1), unit, -1};
  }
  const at::Tensor halves = low.mul(-0.5).add(finite, 0.5);  // A whole distance may overflow.
  const at::Tensor unit = halves.amax();
  return {halves.div_(unit), unit, 2};
}

Moments read_moments(Arrived& data, int64_t size, at::ScalarType type, double factor) {
  const at::ScalarType wide = c10::promoteTypes(type, at::kFloat);
  Moments m;
  m.finite = size - data.next<int64_t>();
  m.nans = data.next<int64_t>();
  m.infs = size - m.finite - m.nans;
  m.zeros = size - data.next<int64_t>();
  m.min = data.next(type);
  m.max = data.next(type);
  const long double sum = data.next(wide);
  const long double unit = static_cast<long double>(data.next(wide)) * factor;
  const long double variance = data.next(wide);
  const long double centre = data.next(wide);
  m.mean = m.min;
  if (m.finite == 0 || m.min == m.max || unit == 0) return m;
  const long double distance = centre * size / m.finite;
  const long double of_replacements = distance * distance * (size - m.finite) * m.finite / size;
  m.squared_deviations = std::max((variance * size) - of_replacements, 0.0L) * unit * unit;
  m.mean = std::clamp<long double>(std::isfinite(sum) ? sum / m.finite : m.min + (distance * unit),
                                   m.min, m.max);
  return m;
}

void add_moments(const at::Tensor& values, Pieces& pieces) {
  at::Tensor finite = values.nan_to_num(kInfinity, kInfinity, kInfinity);
  const at::Tensor low = finite.amin();
  const at::Tensor is_replaced = finite.eq(kInfinity);
  finite = at::where(is_replaced, low, finite);
  const at::Tensor high = finite.amax();
  const auto [unit, variance, centre, factor] = [&] {
    const Distances distances = distances_from(low, std::exchange(finite, {}));
    const auto [its_variance, its_mean] = at::var_mean(distances.scaled, /*unbiased=*/false);
    return std::tuple(distances.unit, its_variance, its_mean, distances.factor);
  }();
  pieces.parts.insert(
      pieces.parts.end(),
      {is_replaced.count_nonzero(), values.ne(values).count_nonzero(), values.count_nonzero(), low,
       high, values.nansum(std::nullopt, false, variance.scalar_type()), unit, variance, centre});
  pieces.readers.emplace_back([size = values.numel(), type = values.scalar_type(), times = factor](
                                  Arrived& data) { return read_moments(data, size, type, times); });
}

// Adds to the counters of a Tally.
void count_slots(const at::Tensor& x, const at::Tensor& counters) {
  counters[kHalfOverflowCounter].add_(
      x.nan_to_num(0, 0, 0).abs_().ge(kHalfOverflow).count_nonzero());
  const at::Tensor slots = x.view(at::kInt)
                               .bitwise_right_shift(kSlotShift)
                               .bitwise_and_(int64_t{kNumSlots - 1})
                               .masked_fill_(x.eq(0), int64_t{kZeroCounter});
  counters.index_add_(0, slots, counters.new_ones({1}).expand_as(slots));
}

}  // namespace

OnDevice<Tally> tally_with_aten(const at::Tensor& values, MeasureOptions options) {
  Pieces pieces;
  const bool has_histogram = options.depth == Depth::kHistogram;
  const at::Tensor counters =
      has_histogram ? values.new_zeros({kNumCounters}, at::kLong) : at::Tensor();
  DenseValues(values).for_each_piece([&](const at::Tensor& piece) {
    options.depth == Depth::kCounts ? add_counts(piece, pieces) : add_moments(piece, pieces);
    if (has_histogram) count_slots(floats_to_bin(piece, options.divisor), counters);
  });
  if (has_histogram) pieces.parts.push_back(counters);
  return {current_stream(values.device()), std::move(pieces.parts),
          [readers = std::move(pieces.readers), has_histogram](Arrived data) {
            Tally tally = {{}, std::vector<int64_t>(has_histogram ? kNumCounters : 0)};
            for (const auto& read : readers) tally.moments.merge(read(data));
            for (int64_t& counter : tally.counters) counter = data.next<int64_t>();
            return tally;
          }};
}

}  // namespace torchtap::internal
