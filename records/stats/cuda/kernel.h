// The fused statistics kernel. NVRTC compiles this text, and a test compiles it for the CPU, so it
// includes nothing and reaches the hardware only through its `Block`.
//
// - Each element is read once. A thread holds 16 in registers, and takes their spread about their
//   own mean.
// - There is no float64. A partial result is in units of a power of two near its largest value, and
//   its mean is the sum of two floats, so neither magnitude nor offset costs digits.
// - The order of summation depends only on the tensor's size. Whichever of a tensor's blocks ends
//   last merges all their results, by their numbers.
// - Tickets and counters are zero between launches: that last block clears them.

#ifndef TORCHTAP_RECORDS_STATS_CUDA_KERNEL_H_
#define TORCHTAP_RECORDS_STATS_CUDA_KERNEL_H_

#ifdef __CUDACC_RTC__
#define TORCHTAP_DEVICE __device__ __forceinline__
#define TORCHTAP_UNROLL _Pragma("unroll")
#else
#define TORCHTAP_DEVICE inline
#define TORCHTAP_UNROLL
#endif

// NOLINTBEGIN(*-avoid-c-arrays,google-runtime-int,*-pro-type-member-init,modernize-loop-convert)
namespace torchtap::internal::cuda {

using Count = unsigned long long;

constexpr int kThreads = 256;
constexpr int kGroups = 4;  // Of four neighbouring elements, for each thread.
constexpr int kHeld = 4 * kGroups;
constexpr int kTile = kThreads * kHeld;
constexpr int kCounters = 2050;  // As those of a Tally.
constexpr unsigned kInfinityBits = 0x7f800000;

enum class Type : unsigned char { kFloat, kHalf, kBFloat16 };

struct Job {
  const void* data;
  long long size;
  int first_block, blocks;
  Type type;
};

struct Partial {
  Count finite, zeros, infs;
  float min, max;
  int exponent;  // Biased, as in a float. The unit of the next three.
  float mean, mean_rest, squared_deviations;
};

struct Launch {
  Job only;
  const Job* jobs;  // Null if there is only one.
  int num_jobs, blocks;
  float divisor;      // 0 for no histogram.
  Partial* partials;  // One for each block.
  Count* work;        // For each job: its counters, and then its ticket.
  Count* results;     // For each job: a Partial, and with a histogram its counters.
};

constexpr int kPartialWords = sizeof(Partial) / sizeof(Count);

struct Shared {
  Partial partials[kThreads];
  unsigned counters[kCounters];
  bool is_last;
};

template <typename Element>
struct alignas(4 * sizeof(Element)) Four {
  Element elements[4];
};

// A Block has `index`, and:
//   each_thread(f)   calls f(thread) on all threads, and waits for them
//   add(address, n)  adds atomically, and returns the old value
//   fence()          orders this thread's accesses for the other blocks
//   to_float(bits), to_bits(float), from_half(bits)
template <typename Block>
struct Kernel {
  static TORCHTAP_DEVICE float infinity() { return Block::to_float(kInfinityBits); }
  static TORCHTAP_DEVICE unsigned size_bits(float x) { return Block::to_bits(x) & 0x7fffffffU; }
  // 0 below the normal range.
  static TORCHTAP_DEVICE float two_to(int power) {
    return power < -126 ? 0.0F : Block::to_float(static_cast<unsigned>(power + 127) << 23);
  }
  static TORCHTAP_DEVICE Partial nothing() {
    return {0, 0, 0, infinity(), -infinity(), 1, 0, 0, 0};
  }

  static TORCHTAP_DEVICE Partial in_units(Partial p, int exponent) {
    const float factor = two_to(p.exponent - exponent);
    p.mean *= factor;
    p.mean_rest *= factor;
    p.squared_deviations *= factor * factor;
    p.exponent = exponent;
    return p;
  }

  static TORCHTAP_DEVICE Partial merge(const Partial& first, const Partial& second) {
    const int exponent = first.exponent > second.exponent ? first.exponent : second.exponent;
    // The heavier mean moves, since that is the shorter way.
    const bool swaps = second.finite > first.finite;
    Partial a = in_units(swaps ? second : first, exponent);
    const Partial b = in_units(swaps ? first : second, exponent);
    a.zeros += b.zeros;
    a.infs += b.infs;
    if (b.finite == 0) return a;
    const auto before = static_cast<float>(a.finite);
    a.finite += b.finite;
    const float weight = static_cast<float>(b.finite) / static_cast<float>(a.finite);
    const float delta = (b.mean - a.mean) + (b.mean_rest - a.mean_rest);
    a.squared_deviations += b.squared_deviations + (delta * delta * before * weight);
    const float move = a.mean_rest + (delta * weight);
    const float mean = a.mean + move;  // Knuth's exact sum of two.
    const float moved = mean - a.mean;
    a.mean_rest = (a.mean - (mean - moved)) + (move - moved);
    a.mean = mean;
    a.min = b.min < a.min ? b.min : a.min;
    a.max = b.max > a.max ? b.max : a.max;
    return a;
  }

  static TORCHTAP_DEVICE Partial summarize(const float (&x)[kHeld]) {
    Partial p = nothing();
    int finite = 0;
    int zeros = 0;
    int infs = 0;
    TORCHTAP_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      const unsigned bits = size_bits(x[i]);
      const bool is_finite = bits < kInfinityBits;
      finite += is_finite ? 1 : 0;
      zeros += bits == 0 ? 1 : 0;
      infs += bits == kInfinityBits ? 1 : 0;
      p.min = is_finite && x[i] < p.min ? x[i] : p.min;
      p.max = is_finite && x[i] > p.max ? x[i] : p.max;
    }
    p.finite = finite;
    p.zeros = zeros;
    p.infs = infs;
    if (finite == 0) return p;

    const int exponent = static_cast<int>(size_bits(p.max > -p.min ? p.max : p.min) >> 23);
    if (exponent > 1) p.exponent = exponent < 253 ? exponent : 253;
    const float scale = two_to(127 - p.exponent);
    const float share = 1.0F / static_cast<float>(finite);
    float sum = 0;
    TORCHTAP_UNROLL
    for (int i = 0; i < kHeld; ++i) sum += size_bits(x[i]) < kInfinityBits ? x[i] * scale : 0.0F;
    p.mean = p.min == p.max ? p.min * scale : sum * share;
    float rest = 0;
    float squares = 0;
    TORCHTAP_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      const float deviation = size_bits(x[i]) < kInfinityBits ? (x[i] * scale) - p.mean : 0.0F;
      rest += deviation;
      squares += deviation * deviation;
    }
    p.mean_rest = rest * share;
    squares -= rest * p.mean_rest;
    p.squared_deviations = squares > 0 ? squares : 0.0F;
    return p;
  }

  static TORCHTAP_DEVICE float widen(float x, Type /*type*/) { return x; }
  static TORCHTAP_DEVICE float widen(unsigned short bits, Type type) {
    return type == Type::kHalf ? Block::from_half(bits)
                               : Block::to_float(static_cast<unsigned>(bits) << 16);
  }

  // What lies past the end is NaN. The host counts NaNs as all that is not counted here.
  template <typename Element>
  static TORCHTAP_DEVICE void load(const Job& job, long long start, int thread, float (&x)[kHeld]) {
    const auto* data = static_cast<const Element*>(job.data);
    const bool is_whole =
        start + kTile <= job.size && reinterpret_cast<Count>(data) % sizeof(Four<Element>) == 0;
    if (is_whole) {
      const auto* groups = reinterpret_cast<const Four<Element>*>(data + start) + thread;
      TORCHTAP_UNROLL
      for (long long group = 0; group < kGroups; ++group) {
        const Four<Element> four = groups[group * kThreads];
        TORCHTAP_UNROLL
        for (int i = 0; i < 4; ++i) x[(4 * group) + i] = widen(four.elements[i], job.type);
      }
      return;
    }
    TORCHTAP_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      const long long index = start + (4LL * (((i / 4) * kThreads) + thread)) + (i % 4);
      x[i] = index < job.size ? widen(data[index], job.type) : Block::to_float(0x7fc00000);
    }
  }

  static TORCHTAP_DEVICE void count(const float (&x)[kHeld], float divisor, Shared& shared) {
    unsigned zeros = 0;
    TORCHTAP_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      const float value = divisor == 1 ? x[i] : x[i] / divisor;
      const unsigned bits = size_bits(value);
      zeros += bits == 0 ? 1 : 0;
      if (bits == 0 || bits >= kInfinityBits) continue;
      Block::add(&shared.counters[Block::to_bits(value) >> 21], 1U);
      if (bits >= size_bits(65520.0F)) Block::add(&shared.counters[kCounters - 1], 1U);
    }
    if (zeros > 0) Block::add(&shared.counters[kCounters - 2], zeros);
  }

  static TORCHTAP_DEVICE void merge_threads(const Block& block, Shared& shared) {
    for (int half = kThreads / 2; half > 0; half /= 2) {
      block.each_thread([&](int thread) {
        Partial* all = shared.partials;
        if (thread < half) all[thread] = merge(all[thread], all[thread + half]);
      });
    }
  }

  static TORCHTAP_DEVICE int job_of(const Launch& launch, int block) {
    int low = 0;
    for (int high = launch.num_jobs; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (launch.jobs[middle].first_block <= block) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }

  static TORCHTAP_DEVICE void run(const Block& block, const Launch& launch, Shared& shared) {
    const long long number = job_of(launch, block.index);
    const Job job = launch.jobs == nullptr ? launch.only : launch.jobs[number];
    const int counters = launch.divisor == 0 ? 0 : kCounters;
    Count* work = launch.work + (number * (kCounters + 1));

    block.each_thread([&](int thread) {
      for (int i = thread; i < counters; i += kThreads) shared.counters[i] = 0;
    });
    block.each_thread([&](int thread) {
      Partial own = nothing();
      for (long long tile = block.index - job.first_block; tile * kTile < job.size;
           tile += job.blocks) {
        float x[kHeld];
        if (job.type == Type::kFloat) {
          load<float>(job, tile * kTile, thread, x);
        } else {
          load<unsigned short>(job, tile * kTile, thread, x);
        }
        own = merge(own, summarize(x));
        if (counters > 0) count(x, launch.divisor, shared);
      }
      shared.partials[thread] = own;
    });
    merge_threads(block, shared);

    block.each_thread([&](int thread) {
      for (int i = thread; i < counters; i += kThreads) {
        if (shared.counters[i] > 0) Block::add(&work[i], Count{shared.counters[i]});
      }
      if (thread == 0) launch.partials[block.index] = shared.partials[0];
      Block::fence();
    });
    block.each_thread([&](int thread) {
      if (thread > 0) return;
      shared.is_last = Block::add(&work[kCounters], Count{1}) + 1 == static_cast<Count>(job.blocks);
    });
    if (!shared.is_last) return;

    Count* result = launch.results + (number * (kPartialWords + counters));
    block.each_thread([&](int thread) {
      Block::fence();
      Partial own = nothing();
      for (int i = thread; i < job.blocks; i += kThreads)
        own = merge(own, launch.partials[job.first_block + i]);
      shared.partials[thread] = own;
      for (int i = thread; i < counters; i += kThreads) {
        result[kPartialWords + i] = work[i];
        work[i] = 0;
      }
    });
    merge_threads(block, shared);
    block.each_thread([&](int thread) {
      if (thread > 0) return;
      *reinterpret_cast<Partial*>(result) = shared.partials[0];
      work[kCounters] = 0;
    });
  }
};

#ifdef __CUDACC_RTC__
struct CudaBlock {
  template <typename Work>
  TORCHTAP_DEVICE void each_thread(Work work) const {
    work(static_cast<int>(threadIdx.x));
    __syncthreads();
  }
  template <typename T>
  static TORCHTAP_DEVICE T add(T* address, T amount) {
    return atomicAdd(address, amount);
  }
  static TORCHTAP_DEVICE void fence() { __threadfence(); }
  static TORCHTAP_DEVICE float to_float(unsigned bits) { return __uint_as_float(bits); }
  static TORCHTAP_DEVICE unsigned to_bits(float x) { return __float_as_uint(x); }
  static TORCHTAP_DEVICE float from_half(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }

  int index;
};

extern "C" __global__ void __launch_bounds__(kThreads, 4) torchtap_tally(const Launch launch) {
  __shared__ Shared shared;
  Kernel<CudaBlock>::run({static_cast<int>(blockIdx.x)}, launch, shared);
}
#endif

}  // namespace torchtap::internal::cuda
// NOLINTEND(*-avoid-c-arrays,google-runtime-int,*-pro-type-member-init,modernize-loop-convert)

#endif  // TORCHTAP_RECORDS_STATS_CUDA_KERNEL_H_
