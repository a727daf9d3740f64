// C++ as people write it. Each module doubles its input, unless it says otherwise.

#ifndef TESTS_INSTRUMENT_MODELS_H_
#define TESTS_INSTRUMENT_MODELS_H_

#include <zoo/base.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

// NOLINTBEGIN
namespace zoo {

using torch::Tensor;
using torch::nn::Module;
struct Unfinished;

// clang-format off
class OutOfClass final : public Module {
 public:
  Tensor forward(Tensor x, int = 3, const std::map<int, int>& = {}) const;
  Tensor encode(const Tensor& x);
  static std::pair<std::string, int> where();
  mutable int line = 0;
};

template <typename T, int kFactor>
struct Template : Module {
  auto forward(const T& x) -> T;
};
template <typename T, int kFactor>
auto Template<T, kFactor>::forward(const T& x) -> T { return x * kFactor; }

struct MemberTemplate : Module {
  template <int kFactor, typename... Rest, typename = void>
  Tensor forward(const Tensor& x, Rest&&... rest) { return x * (kFactor + ... + std::forward<Rest>(rest)); }
};

struct Deduced : Module {
  auto forward(const Tensor& x) {
    if (x.numel() == 0) return std::tuple(x, x);
    return std::tuple(x * 2, x);
  }
  auto encode(Tensor& x) { const auto two = [] { return 2; }; x = x * two(); }
};

struct Overloads : Module {
  Tensor forward(const Tensor& x) { return forward(x, 2); }
  [[nodiscard]] Tensor forward(const Tensor& x, [[maybe_unused]] double factor) noexcept { return x * factor; }
};

struct Awkward : Module {
  Tensor forward(Tensor&& x, std::unique_ptr<int> two, std::vector<std::unique_ptr<int>> none,
                 const Unfinished*, int (*twice)(int), const int (&one)[1], unsigned int, const Tensor) {
    return x * twice(*two - one[0] + static_cast<int>(none.size()));
  }
};

struct Recursive : Module {
  Tensor forward(const Tensor& x, int depth) { return depth == 0 ? x * 2 : forward(x, depth - 1); }
};

struct CallsItsBase : Doubler {
  Tensor forward(const Tensor& x) override { return Doubler::forward(x) + 0; }
};
struct Heir : CallsItsBase {};
template <typename Base>
struct TemplateHeir : Base { using Base::Base; };
struct LinearHeir : torch::nn::LinearImpl { LinearHeir() : LinearImpl(1, 1) {} };
struct NormHeir : torch::nn::BatchNorm1dImpl { NormHeir() : BatchNorm1dImpl(1) {} };
struct ChainHeir : torch::nn::SequentialImpl { using SequentialImpl::SequentialImpl; };
struct OwnLinear : torch::nn::LinearImpl {
  OwnLinear() : LinearImpl(1, 1) {}
  Tensor forward(const Tensor& x) { return LinearImpl::forward(x) * 0 + x * 2; }
};
struct OwnChain : torch::nn::SequentialImpl {
  using SequentialImpl::SequentialImpl;
  Tensor forward(Tensor x) { return SequentialImpl::forward(x); }
};
struct OnlyHolds : Module {};

struct Noisy : Module {
  // Tensor forward(Tensor x) {
  const char* text = R"x(} " Tensor forward(int a) { )" )x";
  char brace = '}'; int million = 1'000'000; /* { */
#if 0
  This { is not C++.
#elif defined(ZOO_NEVER)
  Tensor forward(const Tensor& x, int) {
#else
  Tensor forward(const Tensor& x) {
#endif
    return x * 2;
  }
};

// None of these is a module's method.
inline int forward(int x) { return x + 1; }
namespace free { int forward(int x); }
struct Walker : std::runtime_error {
  Walker() : std::runtime_error("") {}
  int forward(std::unique_ptr<int> steps) { return *steps; }
};
struct Cursor : std::pair<int, int> {
  Cursor() : forward(true) {}
  bool forward;
};
struct Twice : torch::autograd::Function<Twice> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x);
  static std::vector<Tensor> backward(torch::autograd::AutogradContext*, std::vector<Tensor> g) { return {g[0] * 2}; }
};
struct Static : Module { static int forward(int x); };
// clang-format on

}  // namespace zoo
// NOLINTEND

#endif  // TESTS_INSTRUMENT_MODELS_H_
