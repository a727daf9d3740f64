#include <functional>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/utils.h>

#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/real_programs/habits.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

// Keeps the gradients of the latest call.
struct Spy {
  explicit Spy(nn::Module& module)
      : handle(register_backward_hook(module, [this](BackwardCall& call) {
          ++calls;
          in.clear();
          out.clear();
          const auto copy = [](const Tensor& t) { return t.defined() ? t.detach().clone() : t; };
          for (size_t i = 0; i < call.num_grad_inputs(); ++i)
            in.push_back(copy(call.grad_input(i)));
          for (size_t i = 0; i < call.num_grad_outputs(); ++i)
            out.push_back(copy(call.grad_output(i)));
        })) {}
  int calls = 0;
  Tensors in, out;
  HookHandle handle;
};

TEST(BackwardHook, GivesEachInputItsOwnShareInOrder) {
  Lambda add([](Tensors x) { return Tensors{x[0] + 2 * x[1] + 3 * x[2]}; });
  const Spy spy(add);
  const Tensor x = variable({1});
  (add.forward({x, x, x})[0] * 10 + x * 1000).backward();
  ASSERT_EQ(spy.in.size(), 3);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(spy.in[i].item<int>(), 10 * (i + 1));
  EXPECT_TRUE(same(x.grad(), floats({1060})));
}

TEST(BackwardHook, FiresOnAFirstLayerFollowedByAnInPlaceRelu) {
  nn::Linear layer = scale_by(1);
  const Spy spy(*layer);
  layer(floats({-1, 2}).view({2, 1, 1})).relu_().sum().backward();
  EXPECT_EQ(spy.calls, 1);
  EXPECT_TRUE(same(spy.out[0].flatten(), floats({0, 1})));
  EXPECT_FALSE(spy.in[0].defined());
  EXPECT_EQ(layer->weight.grad().item<float>(), 2);
}

TEST(BackwardHook, StaysQuietWithoutGradients) {
  nn::Linear layer = scale_by(1);
  const Spy spy(*layer);
  int forwards = 0;
  const HookHandle hook = register_forward_hook(*layer, [&](Call&) { ++forwards; });
  {
    const torch::NoGradGuard no_grad;
    EXPECT_FALSE(layer(variable({1})).requires_grad());
  }
  layer->weight.requires_grad_(false);
  (layer(floats({1})) * variable({1})).backward();
  EXPECT_EQ(forwards, 2);
  EXPECT_EQ(spy.calls, 0);
}

TEST(BackwardHook, ReplacesGradientsFromTheOutsideIn) {
  nn::Linear layer = scale_by(2);
  nn::Sequential outer(layer);
  const HookHandle hooks =
      register_backward_pre_hook(
          *layer, [](BackwardCall& c) { c.set_grad_output(0, c.grad_output(0) * 10); }) +
      register_backward_pre_hook(
          *outer, [](BackwardCall& c) { c.set_grad_output(0, c.grad_output(0) + 1); }) +
      register_backward_hook(*layer,
                             [](BackwardCall& c) { c.set_grad_input(0, c.grad_input(0) + 3); });
  const Tensor x = variable({1});
  outer->forward(x).backward();
  EXPECT_EQ(layer->weight.grad().item<float>(), 20);
  EXPECT_TRUE(same(x.grad(), floats({43})));
}

TEST(BackwardHook, RefusesAGradientOfAnotherShape) {
  nn::Linear layer = scale_by(2);
  const HookHandle hook =
      register_backward_hook(*layer, [](BackwardCall& c) { c.set_grad_input(0, floats({1, 2})); });
  EXPECT_ERROR(layer(variable({1})).backward(), "Linear", "[1]", "[2]");
}

TEST(BackwardHook, LeavesAnUnusedOutputUndefined) {
  Lambda two([](Tensors x) { return Tensors{x[0] * 2, x[0] * 3, x[0].detach()}; });
  const Spy spy(two);
  two.forward({variable({1})})[1].backward();
  ASSERT_EQ(spy.out.size(), 3);
  EXPECT_FALSE(spy.out[0].defined());
  EXPECT_TRUE(same(spy.out[1], floats({1})));
  EXPECT_TRUE(same(spy.in[0], floats({3})));
}

TEST(BackwardHook, FiresForEachCallAndEachPassUntilRemoved) {
  nn::Linear layer = scale_by(2);
  Spy spy(*layer);
  const Tensor y = layer(layer(variable({1})));
  y.backward({}, /*retain_graph=*/true);
  EXPECT_EQ(spy.calls, 2);
  EXPECT_TRUE(same(spy.out[0], floats({2})));
  torch::autograd::grad({y}, {layer->weight}, {}, /*retain_graph=*/true);
  EXPECT_EQ(spy.calls, 4);
  spy.handle.remove();
  y.backward();
  EXPECT_EQ(spy.calls, 4);
}

TEST(BackwardHook, KeepsNoGraphAlive) {
  Lambda square([](Tensors x) { return Tensors{x[0].view({-1}).pow(2).view({-1, 1})}; });
  const Spy spy(square);
  std::optional<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> leaf;
  {
    const Tensor x = variable({1, 2});
    leaf.emplace(x.getIntrusivePtr());
    torch::autograd::grad({square.forward({x * 1})[0].relu_().sum()}, {x}, {}, true, true);
  }
  EXPECT_EQ(spy.calls, 1);
  EXPECT_TRUE(leaf->expired());
}

TEST(BackwardHook, AddsNothingToTheGraphWhilePaused) {
  nn::Identity identity;
  Spy spy(*identity);
  const Tensor x = variable({1});
  EXPECT_FALSE(identity(x).is_same(x));
  spy.handle.pause();
  EXPECT_TRUE(identity(x).is_same(x));
}

TEST(BackwardHook, KeepsAliasingBetweenInputAndOutput) {
  nn::Identity identity;
  const Spy spy(*identity);
  const Tensor leaf = variable({-1, 2});
  const Tensor x = leaf * 1;
  const Tensor y = identity(x);
  const Tensor before = x * 100;
  y.relu_();
  (before + x + y).sum().backward();
  EXPECT_TRUE(same(leaf.grad(), floats({100, 102})));
  EXPECT_TRUE(same(spy.out[0], floats({0, 2})));
}

TEST(BackwardHook, SurvivesChangesThroughTheInputOrWithoutGradients) {
  nn::Identity identity;
  const Spy spy(*identity);
  const Tensor x = variable({1}) * 1;
  const Tensor y = identity(x);
  x.mul_(3);
  y.backward();
  EXPECT_TRUE(same(spy.out.at(0), floats({3})));
  const Tensor z = identity(variable({1}) * 1);
  z.detach().add_(1);
  (z * 5).backward();
  EXPECT_TRUE(same(spy.out.at(0), floats({5})));
}

// Random chains of modules with hooks everywhere, against autograd on an out-of-place twin that
// has none. Activations are 2 x 3 x 4.
class RandomChain {
 public:
  RandomChain(unsigned seed, bool in_place) : random_(seed), in_place_(in_place) {
    torch::manual_seed(seed);
    leaves = {torch::randn({2, 3, 4}, torch::kDouble).requires_grad_(),
              torch::randn({4, 4}, torch::kDouble).requires_grad_()};
    Tensor x = leaves[0] * 1;
    for (int i = 0; i < 6; ++i) x = change(step(change(x)));
    loss = (x * torch::randn_like(x)).pow(2).sum();
  }

  Tensors leaves;
  Tensor loss;
  std::vector<std::unique_ptr<Spy>> spies;  // In the hooked chain.
  std::vector<Tensors> inputs, outputs;     // In the twin.

 private:
  Tensor change(const Tensor& x) {
    const Tensor factor = floats({2, -1, 3, 1});
    switch (random_() % 4) {
      case 0:
        return in_place_ ? x.mul_(factor) : x * factor;
      case 1:
        if (!in_place_) return x.select_scatter(x[1] * factor, 0, 1);
        x[1].mul_(factor);
        return x;
      default:
        return x;
    }
  }

  Tensors call(const Tensors& x, const std::function<Tensors(Tensors)>& body) {
    if (in_place_) {
      Lambda& module = *modules_.emplace_back(std::make_shared<Lambda>(body));
      spies.push_back(std::make_unique<Spy>(module));
      return module.forward(x);
    }
    const auto fresh = [](Tensors tensors) {
      for (Tensor& tensor : tensors) tensor = tensor * 1;
      return tensors;
    };
    const size_t index = inputs.size();
    inputs.push_back(fresh(x));
    outputs.emplace_back();
    const Tensors result = fresh(body(inputs[index]));
    return outputs[index] = result;
  }

  Tensor step(const Tensor& x) {
    switch (random_() % 8) {
      case 0:
        return call({x}, [](Tensors t) { return t; })[0];
      case 1:
        return call({x}, [](Tensors t) { return Tensors{t[0].transpose(0, 2)}; })[0].transpose(0,
                                                                                               2);
      case 2:
        return call({x}, [&](Tensors t) { return Tensors{change(t[0])}; })[0];
      case 3:
        return call({x}, [&](Tensors t) {
          return Tensors{(t[0] * 1).reshape({6, 4}).mm(leaves[1]).view({2, 3, 4})};
        })[0];
      case 4: {
        const Tensor branch =
            call({x, x}, [](Tensors t) { return Tensors{(t[0] + t[1] * 2).sin()}; })[0];
        return in_place_ ? branch.add_(x) : branch + x;
      }
      case 5: {
        const Tensors y = call({x}, [](Tensors t) {
          const Tensor a = t[0] * 2;
          return Tensors{a, (a * 1).cos(), t[0] + 1};
        });
        return change(y[0]) + y[1];
      }
      case 6: {  // A part of a larger tensor.
        const Tensor both = torch::cat({x, x * 2}, 1);
        const Tensor rest = both.narrow(1, 0, 3) * 3;
        return change(call({both}, [](Tensors t) { return Tensors{t[0].narrow(1, 2, 3)}; })[0]) +
               rest;
      }
      default:  // A module inside a module.
        return call({x}, [&](Tensors t) { return Tensors{change(step(t[0]))}; })[0];
    }
  }

  std::mt19937 random_;
  bool in_place_;
  std::vector<std::shared_ptr<Lambda>> modules_;
};

Tensors gradients(const Tensor& loss, const Tensors& of, bool create_graph = false) {
  return torch::autograd::grad({loss}, of, {}, true, create_graph, /*allow_unused=*/true);
}

void expect_close(const Tensors& actual, const Tensors& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 1e-8));
}

TEST(BackwardHook, RandomChainsMatchAutogradOnAnOutOfPlaceTwin) {
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomChain hooked(seed, true);
    const RandomChain twin(seed, false);
    const Tensors first = gradients(hooked.loss, hooked.leaves, true);
    const Tensors twin_first = gradients(twin.loss, twin.leaves, true);
    expect_close(first, twin_first);
    ASSERT_EQ(hooked.spies.size(), twin.inputs.size());
    for (size_t i = 0; i < twin.inputs.size(); ++i) {
      EXPECT_EQ(hooked.spies[i]->calls, 1);
      expect_close(hooked.spies[i]->in, gradients(twin.loss, twin.inputs[i]));
      expect_close(hooked.spies[i]->out, gradients(twin.loss, twin.outputs[i]));
    }
    expect_close(gradients(first[0].pow(2).sum(), hooked.leaves),
                 gradients(twin_first[0].pow(2).sum(), twin.leaves));
  }
}

}  // namespace
}  // namespace torchtap
