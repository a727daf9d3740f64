// A chain of modules whose types are checked at compile time, and which can lie inside another.
//
//   auto block = torch::nn::Linear(4, 8) | torch::nn::ReLU();
//   tt::ESequential<torch::Tensor, torch::Tensor> net =
//       tt::chain(tt::named("block", block), tt::named("head", torch::nn::Linear(8, 2)));
//   torch::Tensor y = net(x);
//
// Each module gets the result of the one before it: whole if it takes that; or else a tuple's
// elements as its arguments; or else a string-keyed map's values, in the order of its
//   static constexpr std::array kArgumentNames = {"query", "key"};
// Children without a name are named by position, as in a torch::nn::Sequential.

#ifndef TORCHTAP_MODULES_ESEQUENTIAL_H_
#define TORCHTAP_MODULES_ESEQUENTIAL_H_

#include <concepts>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchtap/accessor/machinery/submodule_swap.h"
#include "torchtap/modules/emodule.h"
#include "torchtap/modules/internal/feed.h"

namespace torchtap {
namespace internal {

template <typename M>
struct Named {
  using Impl = M;
  std::string name;  // Empty for its position.
  std::shared_ptr<M> module;
};

template <typename M>
Named<M> to_named(const torch::nn::ModuleHolder<M>& holder) {
  return {"", holder.ptr()};
}
template <std::derived_from<Module> M>
Named<M> to_named(const std::shared_ptr<M>& module) {
  return {"", module};
}
template <typename M>
Named<M> to_named(const Named<M>& item) {
  return item;
}

template <typename T>
concept Chainable = requires(const T& item) { internal::to_named(item); };

template <Chainable T>
using ImplIn = typename decltype(to_named(std::declval<T>()))::Impl;

struct Step {
  AnyModule slot;
  AnyValue (*feed)(AnyModule&, AnyValue);
  std::string name;
};

// Appends the steps for modules that follow a `Value`. Returns the type that the last one gives.
template <typename Value, typename M, typename... Rest>
auto append_steps(std::vector<Step>& steps, const Named<M>& item, const Named<Rest>&... rest) {
  static_assert(HasPlainForward<M>,
                "a chain holds only modules whose forward is neither a "
                "template nor overloaded; use tt::chain in place of a torch::nn::Sequential");
  static_assert(CanFollow<M, Value>,
                "mismatched neighbours in a chain: the forward of M takes "
                "neither the Value before it, nor its elements, nor its entries by kArgumentNames");
  TORCH_CHECK(item.module != nullptr, "Module ", steps.size(), " of a chain is null.");
  if constexpr (CanFollow<M, Value>)
    steps.push_back({AnyModule(item.module), feed<M, Value>, item.name});
  if constexpr (sizeof...(Rest) == 0) {
    return std::type_identity<OutputOf<M>>();
  } else {
    return append_steps<OutputOf<M>>(steps, rest...);
  }
}

// The part of an ESequential that does not depend on its types.
class Steps : public HasSlots {
 public:
  size_t size() const { return steps_.size(); }
  AnyModule& slot(size_t child) override { return steps_.at(child).slot; }
  // For `operator|`.
  const std::vector<Step>& steps() const { return steps_; }

 protected:
  // Replaces the children of `self`, which is this object.
  void adopt(Module& self, std::vector<Step> steps);
  std::vector<Step> cloned_steps(const std::optional<torch::Device>& device) const;
  AnyValue run(const Module& self, AnyValue value);

 private:
  std::vector<Step> steps_;
};

template <typename Self, typename Arguments, typename Out>
class Chain;

template <typename Self, typename... Ins, typename Out>
class Chain<Self, Args<Ins...>, Out>
    : public EModule<Args<Ins...>, Out, torch::nn::Cloneable<Self>>, public Steps {
 protected:
  Out compute(Ins... inputs) final {
    using First =
        std::conditional_t<sizeof...(Ins) == 1, std::tuple_element_t<0, std::tuple<Ins..., void>>,
                           std::tuple<Ins...>>;
    return run(*this, AnyValue(First(std::move(inputs)...))).template get<Out>();
  }
};

}  // namespace internal

template <typename In, typename Out>
class ESequentialImpl final
    : public internal::Chain<ESequentialImpl<In, Out>, typename internal::ArgsOf<In>::type, Out> {
 public:
  // Each item is a module holder, a shared_ptr to a module, or the result of `named`.
  template <internal::Chainable... Items>
    requires(sizeof...(Items) > 0)
  explicit ESequentialImpl(const Items&... items) {
    std::vector<internal::Step> steps;
    const auto last = internal::append_steps<typename internal::Packed<In>::type>(
        steps, internal::to_named(items)...);
    static_assert(std::is_same_v<typename decltype(last)::type, Out>,
                  "the last module of a chain must return its Out type");
    this->adopt(*this, std::move(steps));
  }
  // For `operator|`.
  explicit ESequentialImpl(std::vector<internal::Step> steps) {
    this->adopt(*this, std::move(steps));
  }

  // `children()` and `named_children()` list them all, in order.
  torch::nn::Module& operator[](size_t index) const {
    return **internal::children_of(*this)[index];
  }
  torch::nn::Module& operator[](const std::string& name) const {
    return *internal::children_of(*this)[name];
  }

  void reset() override {}

  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override {
    auto copy = std::make_shared<ESequentialImpl>(*this);
    copy->adopt(*copy, this->cloned_steps(device));
    copy->latest_device = device.value_or(this->latest_device);
    return copy;
  }
};

template <typename In, typename Out>
class ESequential : public torch::nn::ModuleHolder<ESequentialImpl<In, Out>> {
 public:
  using torch::nn::ModuleHolder<ESequentialImpl<In, Out>>::ModuleHolder;
};

template <internal::Chainable Item>
auto named(const std::string& name, const Item& item) {
  TORCH_CHECK(!name.empty(), "The name of a module in a chain cannot be empty.");
  return internal::Named<internal::ImplIn<Item>>{name, internal::to_named(item).module};
}

// `In` is what the first module takes, and `Out` what the last one returns.
template <internal::Chainable First, internal::Chainable... Rest>
auto chain(const First& first, const Rest&... rest) {
  using In = internal::InputOf<internal::ImplIn<First>>;
  using Out = internal::OutputOf<
      internal::ImplIn<std::tuple_element_t<sizeof...(Rest), std::tuple<First, Rest...>>>>;
  return ESequential<In, Out>(std::make_shared<ESequentialImpl<In, Out>>(first, rest...));
}

namespace internal {

// The result of `|`. As a temporary it is extended, so that `a | b | c` is one chain of three.
template <typename In, typename Out>
struct Piped : ESequential<In, Out> {
  explicit Piped(std::vector<Step> steps)
      : ESequential<In, Out>(std::make_shared<ESequentialImpl<In, Out>>(std::move(steps))) {}
};

template <Chainable Left, Chainable Right>
auto operator|(const Left& left, const Right& right) {
  using In = InputOf<ImplIn<Left>>;
  std::vector<Step> steps;
  append_steps<typename Packed<In>::type>(steps, to_named(left), to_named(right));
  return Piped<In, OutputOf<ImplIn<Right>>>(std::move(steps));
}

template <typename In, typename Out, Chainable Right>
auto operator|(Piped<In, Out>&& left, const Right& right) {
  std::vector<Step> steps = left->steps();
  append_steps<Out>(steps, to_named(right));
  return Piped<In, OutputOf<ImplIn<Right>>>(std::move(steps));
}

}  // namespace internal
}  // namespace torchtap

// So that argument-dependent lookup finds it for any module holder.
namespace torch::nn {
using torchtap::internal::operator|;  // NOLINT(misc-unused-using-decls)
}  // namespace torch::nn

#endif  // TORCHTAP_MODULES_ESEQUENTIAL_H_
