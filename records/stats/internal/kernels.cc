#include "torchtap/records/stats/internal/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

#include "hwy/cache_control.h"

// Highway includes this file again for each instruction set. Those before AVX2 and after AVX-512,
// which have the lower bits, add nothing to these loops. Vectors of no fixed size cannot be
// members.
#define HWY_DISABLED_TARGETS                                                                 \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | \
   HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "records/stats/internal/kernels.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace torchtap::internal::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Doubles = hn::ScalableTag<double>;
using Counts = hn::ScalableTag<uint32_t>;

// Short enough for float sums to stay accurate, and to be read again from L1.
constexpr size_t kBlock = 4096;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Right for any values: it masks what is not finite, and scales the rest to about 1.
Moments summarize_carefully(const double* data, size_t size) {
  const Doubles d;
  const size_t lanes = hn::Lanes(d);
  const auto nan = hn::NaN(d);  // Pads the last vector.
  Moments m;
  auto low = hn::Set(d, kInfinity);
  auto high = hn::Set(d, -kInfinity);
  for (size_t i = 0; i < size; i += lanes) {
    const auto x = hn::LoadNOr(nan, d, data + i, size - i);
    const auto finite = hn::IsFinite(x);
    m.finite += static_cast<int64_t>(hn::CountTrue(d, finite));
    m.infs += static_cast<int64_t>(hn::CountTrue(d, hn::IsInf(x)));
    m.zeros += static_cast<int64_t>(hn::CountTrue(d, hn::Eq(x, hn::Zero(d))));
    low = hn::Min(low, hn::IfThenElse(finite, x, low));
    high = hn::Max(high, hn::IfThenElse(finite, x, high));
  }
  m.nans = static_cast<int64_t>(size) - m.finite - m.infs;
  if (m.finite == 0) return m;
  m.min = hn::ReduceMin(d, low);
  m.max = hn::ReduceMax(d, high);

  const double scale = std::ldexp(1.0, -std::max(std::ilogb(std::max(-m.min, m.max)), -1000));
  const auto count = static_cast<double>(m.finite);
  double centre = 0;
  for (int pass = 0; pass < 2; ++pass) {  // The first finds the centre for the second.
    auto sums = hn::Zero(d);
    auto squares = hn::Zero(d);
    for (size_t i = 0; i < size; i += lanes) {
      const auto x = hn::LoadNOr(nan, d, data + i, size - i);
      const auto deviation =
          hn::IfThenElseZero(hn::IsFinite(x), hn::MulSub(x, hn::Set(d, scale), hn::Set(d, centre)));
      sums = hn::Add(sums, deviation);
      squares = hn::MulAdd(deviation, deviation, squares);
    }
    const double sum = hn::ReduceSum(d, sums);
    const long double spread = std::max(hn::ReduceSum(d, squares) - (sum * sum / count), 0.0);
    m.squared_deviations = spread / scale / scale;
    m.mean = (centre + (static_cast<long double>(sum) / count)) / scale;
    centre += sum / count;
  }
  return m;
}

template <typename T>
HWY_INLINE hn::Vec<Floats> load(const T* data) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(Floats(), data);
  } else if constexpr (std::is_same_v<T, hwy::float16_t> &&
                       (HWY_TARGET == HWY_SSE2 || HWY_TARGET == HWY_EMU128)) {
    // Without an instruction for it, Highway reads an infinity as 65536 and a NaN as more.
    const Floats f;
    const auto x = hn::PromoteTo(f, hn::LoadU(hn::Rebind<T, Floats>(), data));
    const auto limit = hn::Set(f, 65536);
    const auto number = hn::IfThenElse(hn::Eq(hn::Abs(x), limit), hn::Mul(x, hn::Inf(f)), x);
    return hn::IfThenElse(hn::Gt(hn::Abs(x), limit), hn::NaN(f), number);
  } else {
    return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<T, Floats>(), data));
  }
}

// The processor's own prefetcher stops at the end of each page.
HWY_INLINE void prefetch_next_page(const void* data, size_t bytes) {
#pragma GCC unroll 4
  for (size_t i = 0; i < bytes; i += 64) hwy::Prefetch(static_cast<const char*>(data) + 4096 + i);
}

// Four chains, so that none waits for its own last sum, or grows long enough to lose digits.
struct Squares {
  HWY_INLINE void add(hn::Vec<Floats> w, hn::Vec<Floats> x, hn::Vec<Floats> y, hn::Vec<Floats> z) {
    a = hn::MulAdd(w, w, a);
    b = hn::MulAdd(x, x, b);
    c = hn::MulAdd(y, y, c);
    d = hn::MulAdd(z, z, d);
  }
  HWY_INLINE double total() const {
    return hn::ReduceSum(Floats(), hn::Add(hn::Add(a, b), hn::Add(c, d)));
  }

  hn::Vec<Floats> a, b, c, d;
};

HWY_INLINE Squares no_squares() {
  const auto zero = hn::Zero(Floats());
  return {zero, zero, zero, zero};
}

HWY_INLINE hn::Vec<Floats> add_four(hn::Vec<Floats> w, hn::Vec<Floats> x, hn::Vec<Floats> y,
                                    hn::Vec<Floats> z) {
  return hn::Add(hn::Add(w, x), hn::Add(y, z));
}

struct Sums {
  double of_values, of_squares;
};

// Of the distances from `centre`. Precondition: `size` is a multiple of four vectors.
template <typename T>
HWY_INLINE Sums sums_about(float centre, const T* data, size_t size) {
  const Floats f;
  const size_t lanes = hn::Lanes(f);
  const auto c = hn::Set(f, centre);
  auto sums = hn::Zero(f);
  Squares squares = no_squares();
  for (const T* at = data; at < data + size; at += 4 * lanes) {
    const auto w = hn::Sub(load(at), c);
    const auto x = hn::Sub(load(at + lanes), c);
    const auto y = hn::Sub(load(at + (2 * lanes)), c);
    const auto z = hn::Sub(load(at + (3 * lanes)), c);
    sums = hn::Add(sums, add_four(w, x, y, z));
    squares.add(w, x, y, z);
  }
  return {hn::ReduceSum(f, sums), squares.total()};
}

HWY_INLINE hn::Vec<Counts> count_zeros(hn::Vec<Counts> counts, hn::Vec<Floats> x) {
  const auto is_zero = hn::RebindMask(Counts(), hn::Eq(x, hn::Zero(Floats())));
  return hn::Sub(counts, hn::VecFromMask(Counts(), is_zero));  // A true lane is -1.
}

// The usual case: finite values whose squares fit a float. Returns false for any other.
// Precondition: `size` is a multiple of four vectors.
template <typename T>
bool summarize_quickly(const T* data, size_t size, Moments& m) {
  const Floats f;
  const size_t lanes = hn::Lanes(f);
  // More running values than these would not fit the 16 registers of AVX2.
  auto low = load(data);
  auto high = low;
  auto sums = hn::Zero(f);
  auto counts = hn::Zero(Counts());
  Squares chains = no_squares();
  for (const T* at = data; at < data + size; at += 4 * lanes) {
    prefetch_next_page(at, 4 * lanes * sizeof(T));
    const auto w = load(at);
    const auto x = load(at + lanes);
    const auto y = load(at + (2 * lanes));
    const auto z = load(at + (3 * lanes));
    sums = hn::Add(sums, add_four(w, x, y, z));
    chains.add(w, x, y, z);
    low = hn::Min(low, hn::Min(hn::Min(w, x), hn::Min(y, z)));
    high = hn::Max(high, hn::Max(hn::Max(w, x), hn::Max(y, z)));
    counts = count_zeros(count_zeros(count_zeros(count_zeros(counts, w), x), y), z);
  }
  const double sum = hn::ReduceSum(f, sums);
  const double squares = chains.total();
  const size_t zeros = hn::ReduceSum(Counts(), counts);
  m.min = hn::ReduceMin(f, low);
  m.max = hn::ReduceMax(f, high);
  const double largest = std::max(-m.min, m.max);
  if (!std::isfinite(squares) || (largest < 0x1p-50 && zeros != size)) return false;

  double mean = sum / static_cast<double>(size);
  double spread = squares - (sum * mean);
  if (spread * 4 < squares) {  // Too much has cancelled, so measure again from the mean.
    if (largest < 0x1p-30) return false;
    const auto centre = static_cast<float>(mean);
    const Sums near = sums_about(centre, data, size);
    const double rest = near.of_values / static_cast<double>(size);
    mean = centre + rest;
    spread = near.of_squares - (near.of_values * rest);
  }
  m.finite = static_cast<int64_t>(size);
  m.zeros = static_cast<int64_t>(zeros);
  m.mean = mean;
  m.squared_deviations = std::max(spread, 0.0);
  return true;
}

template <typename T>
HWY_INLINE hn::Vec<Floats> load_part(const T* data, size_t count) {
  std::array<T, hn::MaxLanes(Floats())> padded = {};
  std::copy_n(data, count, padded.data());
  return load(padded.data());
}

// Precondition: `size` is at most kBlock.
template <typename T>
void count_block(const T* data, size_t size, SlotCounts& counts) {
  const Floats f;
  const hn::RebindToUnsigned<Floats> u;
  const size_t lanes = hn::Lanes(f);
  std::array<uint32_t, kBlock + hn::MaxLanes(f)> slot;  // NOLINT(*-pro-type-member-init)
  size_t kept = 0;
  size_t overflows = 0;
  const float divisor = counts.divisor;
  for (size_t i = 0; i < size; i += lanes) {
    auto x = i + lanes <= size ? load(data + i) : load_part(data + i, size - i);
    if (divisor != 1) x = hn::Div(x, hn::Set(f, divisor));
    const auto is_large = hn::Ge(hn::Abs(x), hn::Set(f, kHalfOverflow));
    if (!hn::AllFalse(f, is_large))
      overflows += hn::CountTrue(f, hn::And(is_large, hn::IsFinite(x)));
    // Half of what a ReLU gives is zeros, which need not go through the loop below.
    const auto slots = hn::ShiftRight<kSlotShift>(hn::BitCast(u, x));
    const auto is_zero = hn::RebindMask(u, hn::Eq(x, hn::Zero(f)));
    hn::StoreU(hn::CompressNot(slots, is_zero), u, &slot[kept]);
    kept += lanes - hn::CountTrue(u, is_zero);
  }
  counts.zeros += static_cast<int64_t>(size - kept);
  counts.half_overflows += static_cast<int64_t>(overflows);
  auto& slots = counts.slots;
  size_t i = 0;
#pragma GCC unroll 2
  for (; i + SlotCounts::kCopies <= kept; i += SlotCounts::kCopies) {
    ++slots[slot[i]][0];
    ++slots[slot[i + 1]][1];
    ++slots[slot[i + 2]][2];
    ++slots[slot[i + 3]][3];
  }
  for (; i < kept; ++i) ++slots[slot[i]][0];
}

template <typename T>
Moments summarize_blocks(const T* data, size_t size, SlotCounts* slots) {
  const size_t stride = 4 * hn::Lanes(Floats());
  Moments total;
  while (size > 0) {
    const size_t n = size < stride ? size : std::min(kBlock, size - (size % stride));
    Moments block;
    if constexpr (std::is_same_v<T, double>) {
      block = summarize_carefully(data, n);
    } else {
      if (n < stride || !summarize_quickly(data, n, block)) {
        std::array<double, kBlock> wide;  // NOLINT(cppcoreguidelines-pro-type-member-init)
        for (size_t i = 0; i < n; ++i) wide[i] = hwy::ConvertScalarTo<float>(data[i]);
        block = summarize_carefully(wide.data(), n);
      }
      if (slots != nullptr) count_block(data, n, *slots);
    }
    total.merge(block);
    data += n;
    size -= n;
  }
  return total;
}

// Calls `work` with a pointer to floats, halves or bfloat16s.
auto as_narrow(Element element, const void* data, auto work) {
  if (element == Element::kFloat) return work(static_cast<const float*>(data));
  if (element == Element::kHalf) return work(static_cast<const hwy::float16_t*>(data));
  return work(static_cast<const hwy::bfloat16_t*>(data));
}

Moments summarize_elements(Element element, const void* data, size_t size, SlotCounts* slots) {
  if (element == Element::kDouble)
    return summarize_blocks(static_cast<const double*>(data), size, slots);
  return as_narrow(element, data, [&](auto* all) { return summarize_blocks(all, size, slots); });
}

void count_elements(Element element, const void* data, size_t size, SlotCounts& slots) {
  as_narrow(element, data, [&](auto* all) {
    for (size_t i = 0; i < size; i += kBlock)
      count_block(all + i, std::min(kBlock, size - i), slots);
  });
}

double add_squares(const float* data, size_t size) {
  const size_t whole = size - (size % (4 * hn::Lanes(Floats())));
  double sum = 0;
  for (size_t i = 0; i < whole; i += kBlock) {
    sum += sums_about(0, data + i, std::min(kBlock, whole - i)).of_squares;
  }
  for (size_t i = whole; i < size; ++i) sum += double{data[i]} * data[i];
  return sum;
}

}  // namespace
}  // namespace torchtap::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace torchtap::internal {

HWY_EXPORT(summarize_elements);
HWY_EXPORT(add_squares);
HWY_EXPORT(count_elements);

double sum_squares(const float* data, size_t size) {
  return HWY_DYNAMIC_DISPATCH(add_squares)(data, size);
}

Moments summarize_array(Element element, const void* data, size_t size, SlotCounts* slots) {
  return HWY_DYNAMIC_DISPATCH(summarize_elements)(element, data, size, slots);
}

void count_slots(Element element, const void* data, size_t size, SlotCounts& slots) {
  HWY_DYNAMIC_DISPATCH(count_elements)(element, data, size, slots);
}

void SlotCounts::add_to(int64_t* counters) const {
  for (size_t i = 0; i < kNumSlots; ++i)
    counters[i] += slots[i][0] + slots[i][1] + slots[i][2] + slots[i][3];
  counters[kZeroCounter] += zeros;
  counters[kHalfOverflowCounter] += half_overflows;
}

}  // namespace torchtap::internal
#endif
