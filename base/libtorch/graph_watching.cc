#include "torchtap/base/libtorch/graph_watching.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "torchtap/base/libtorch/autograd.h"

namespace torchtap::internal {
namespace {

// A node gets only one, since a graph may keep it alive from step to step.
struct BeforeAccumulation final : autograd::FunctionPreHook {
  explicit BeforeAccumulation(const at::Tensor& leaf) : leaf(leaf) {}
  variable_list operator()(const variable_list& gradients) override {
    for (const auto& weak : observers) {
      const auto observer = weak.lock();
      if (observer && gradients[0].defined()) (*observer)(gradients[0], leaf.grad());
    }
    return gradients;
  }

  const at::Tensor& leaf;  // The node's own.
  std::vector<std::weak_ptr<AccumulationObserver>> observers;
};

struct AfterNode final : autograd::FunctionPostHook {
  explicit AfterNode(std::function<void(const at::Tensor&)> observer)
      : observer(std::move(observer)) {}
  variable_list operator()(const variable_list& sent, const variable_list& /*received*/) override {
    for (const at::Tensor& gradient : sent) {
      if (gradient.defined()) observer(gradient);
    }
    return sent;
  }

  std::function<void(const at::Tensor&)> observer;
};

}  // namespace

std::shared_ptr<void> before_accumulation(const at::Tensor& leaf, AccumulationObserver observer) {
  if (!leaf.is_leaf() || leaf.is_inference()) return nullptr;
  const auto held = std::make_shared<std::pair<NodePtr, AccumulationObserver>>(
      autograd::impl::grad_accumulator(leaf), std::move(observer));
  auto* node = dynamic_cast<autograd::AccumulateGrad*>(held->first.get());
  if (node == nullptr) return nullptr;
  if (find_hook<BeforeAccumulation>(node->pre_hooks()) == nullptr)
    node->add_pre_hook(std::make_unique<BeforeAccumulation>(node->variable));
  auto& observers = find_hook<BeforeAccumulation>(node->pre_hooks())->observers;
  std::erase_if(observers, [](const auto& weak) { return weak.expired(); });
  observers.emplace_back(std::shared_ptr<AccumulationObserver>(held, &held->second));
  return held;
}

void after_node(const at::Tensor& result, std::function<void(const at::Tensor&)> observer) {
  result.grad_fn()->add_post_hook(std::make_unique<AfterNode>(std::move(observer)));
}

uint64_t next_node_number() { return at::sequence_number::peek(); }

void after_nodes(const at::Tensor& result, uint64_t first_node,
                 const std::function<void(const at::Tensor&)>& observer) {
  const uint64_t end = next_node_number();
  std::vector<Node*> nodes;
  const auto add = [&](Node* node) {
    if (node != nullptr && node->sequence_nr() >= first_node && node->sequence_nr() < end &&
        node->thread_id() == at::RecordFunction::currentThreadId() &&
        std::ranges::count(nodes, node) == 0)
      nodes.push_back(node);
  };
  add(result.grad_fn().get());
  for (size_t i = 0; i < nodes.size(); ++i) {
    nodes[i]->add_post_hook(std::make_unique<AfterNode>(observer));
    for (const Edge& edge : nodes[i]->next_edges()) add(edge.function.get());
  }
}

}  // namespace torchtap::internal
