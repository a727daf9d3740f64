#include "torchtap/hooks/gradients/gradient_tap.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

namespace torchtap::internal {
namespace {

namespace autograd = torch::autograd;
using autograd::Edge;
using autograd::Node;
using autograd::variable_list;

// Nodes are held by shared_ptr in older LibTorch releases, and by intrusive_ptr in newer ones.
using NodePtr = decltype(Edge::function);

template <typename T, typename... Args>
NodePtr make_node(Args&&... args) {
  if constexpr (std::is_same_v<NodePtr, std::shared_ptr<std::conditional_t<true, Node, T>>>) {
    return std::make_shared<T>(std::forward<Args>(args)...);
  } else {
    return c10::make_intrusive<T>(std::forward<Args>(args)...);
  }
}

// Hands each gradient on to the edge of the same number.
class Junction : public Node {
 public:
  Junction(autograd::edge_list edges, GradientFunction function)
      : Node(std::move(edges)), function_(std::move(function)) {}

  std::string name() const override { return "torchtap::BackwardHook"; }

  const std::shared_ptr<Node*> self = std::make_shared<Node*>(this);

 private:
  variable_list apply(variable_list&& grads) override {
    if (function_) function_(absl::MakeSpan(grads));
    return std::move(grads);
  }

  GradientFunction function_;
};

class NodeTap : public autograd::FunctionPreHook {
 public:
  NodeTap(uint32_t index, GradientFunction function)
      : index_(index), function_(std::move(function)) {}

  variable_list operator()(const variable_list& grads) override {
    variable_list result = grads;
    if (result[index_].defined()) function_({&result[index_], 1});
    return result;
  }

 private:
  uint32_t index_;
  GradientFunction function_;
};

// When a view or its base is changed in place, autograd routes the gradient straight to the base
// and drops the view's node, with our tap on it. But it then replays the view, through a function
// that can be replaced. Ours uses that moment to splice the dropped node back in:
//
//   in-place change -> Splitter -+- the view's region -> tapped node -> ... -+-> base before
//                                +- the rest --------------------------------+
struct TappedView {
  at::Tensor replay(const at::Tensor& base) const {
    return replay_as_before ? (*replay_as_before)(base)
                            : base.as_strided(sizes, strides, base.storage_offset() + offset);
  }

  std::unique_ptr<autograd::ViewFunc> replay_as_before;
  at::DimVector sizes, strides, base_strides;
  int64_t offset = 0;
  bool covers_base = false;
  const c10::TensorImpl* base = nullptr;
  Edge base_edge, tapped_edge;
  std::atomic<bool> spliced = false;
};

class Splitter : public Node {
 public:
  explicit Splitter(std::shared_ptr<const TappedView> view)
      : Node(autograd::edge_list{view->base_edge, view->tapped_edge}), view_(std::move(view)) {}

  std::string name() const override { return "torchtap::ViewSplitter"; }

 private:
  variable_list apply(variable_list&& grads) override {
    const at::Tensor grad = std::move(grads)[0];
    if (!grad.defined()) return {{}, {}};
    if (view_->covers_base && grad.strides() == at::IntArrayRef(view_->base_strides)) {
      return {{}, view_->replay(grad)};
    }
    const at::Tensor rest = grad.new_empty_strided(grad.sizes(), view_->base_strides).copy_(grad);
    const at::Tensor region = view_->replay(rest);
    if (view_->covers_base) return {{}, region};
    const at::Tensor taken = region.clone();
    region.zero_();
    return {rest, taken};
  }

  std::shared_ptr<const TappedView> view_;
};

class SplicingViewFunc : public autograd::ViewFunc {
 public:
  explicit SplicingViewFunc(std::shared_ptr<TappedView> view) : view_(std::move(view)) {}

  at::Tensor operator()(const at::Tensor& base) const override {
    // Autograd also replays views on gradients.
    if (base.unsafeGetTensorImpl() != view_->base || !base.grad_fn()) return view_->replay(base);
    if (autograd::impl::gradient_edge(base) != view_->base_edge) {
      if (!view_->spliced.exchange(true)) splice(base);
      return view_->replay(base);
    }
    // The change was made with gradients off, so the tapped node is still the view's history.
    at::Tensor view = view_->replay(base);
    if (view.requires_grad()) {
      autograd::create_gradient_edge(
          view, make_node<Junction>(autograd::edge_list{view_->tapped_edge}, nullptr));
    }
    return view;
  }

  std::unique_ptr<ViewFunc> clone_and_set(
      std::optional<std::vector<c10::SymInt>> /*symints*/,
      std::optional<std::vector<at::Tensor>> /*tensors*/) const override {
    return std::make_unique<SplicingViewFunc>(view_);
  }

 private:
  // The first edge of an in-place change leads to the value that it overwrote.
  void splice(const at::Tensor& base) const {
    for (Node* node = base.grad_fn().get(); node != nullptr && node->num_outputs() > 0;
         node = node->next_edge(0).function.get()) {
      if (node->next_edge(0) != view_->base_edge) continue;
      NodePtr splitter = make_node<Splitter>(view_);
      splitter->add_input_metadata(base);
      node->next_edges()[0] = Edge(std::move(splitter), 0);
      return;
    }
  }

  std::shared_ptr<TappedView> view_;
};

bool may_overlap_itself(const at::Tensor& view) {
  if (view.is_non_overlapping_and_dense()) return false;
  c10::SmallVector<std::pair<int64_t, int64_t>, 6> dims;
  for (int64_t d = 0; d < view.dim(); ++d) {
    if (view.size(d) > 1) dims.emplace_back(view.stride(d), view.size(d));
  }
  std::ranges::sort(dims);
  int64_t reach = 0;
  for (const auto& [stride, size] : dims) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

void keep_tap_through_changes(const at::Tensor& tensor) {
  auto* meta = autograd::impl::get_view_autograd_meta(tensor);
  if (meta == nullptr || !meta->has_bw_view() || tensor.is_nested()) return;
  auto& info = const_cast<autograd::ViewInfo&>(meta->get_backward_view());
  const at::Tensor& base = info.base_;
  // Autograd refuses in-place changes to a leaf, and through a view that overlaps itself.
  if (!base.grad_fn() || base.is_nested() || may_overlap_itself(tensor)) return;

  auto view = std::make_shared<TappedView>();
  view->sizes = tensor.sizes();
  view->strides = tensor.strides();
  view->base_strides = base.strides();
  view->offset = tensor.storage_offset() - base.storage_offset();
  view->covers_base = tensor.nbytes() == base.nbytes();
  view->base = base.unsafeGetTensorImpl();
  view->base_edge = autograd::impl::gradient_edge(base);
  view->tapped_edge = autograd::impl::gradient_edge(tensor);
  view->replay_as_before = std::move(info.view_fn_);
  info.view_fn_ = std::make_unique<SplicingViewFunc>(std::move(view));
  if (!info.rev_view_fn_) {
    info.rev_view_fn_ = [](const at::Tensor&) -> at::Tensor {
      TORCH_CHECK(false, "A view that has a backward hook cannot be inverted.");
    };
  }
}

}  // namespace

bool GradientTap::will_run() const {
  const std::shared_ptr<Node*> junction = node.lock();
  if (!junction || !autograd::get_current_graph_task_nodes_in_graph()->contains(*junction)) {
    return false;
  }
  const auto& plan = *autograd::get_current_graph_task_exec_info();  // Empty: every node runs.
  const auto step = plan.find(*junction);
  return plan.empty() || (step != plan.end() && step->second.needed_);
}

GradientTap join_gradients(absl::Span<at::Tensor* const> tensors, GradientFunction function) {
  autograd::edge_list edges;
  for (at::Tensor* tensor : tensors) {
    if (tensor->layout() == at::kStrided && !tensor->is_nested()) {
      // Under functional_call the operator's edge is the substitute's, and the tensor's is not.
      *tensor = tensor->alias();
      edges.push_back(tensor->grad_fn() ? tensor->grad_fn()->next_edge(0) : Edge());
    } else {
      edges.push_back(autograd::impl::gradient_edge(*tensor));
      *tensor = tensor->detach();
    }
  }
  const NodePtr junction = make_node<Junction>(std::move(edges), std::move(function));
  for (at::Tensor* tensor : tensors) {
    autograd::create_gradient_edge(*tensor, junction);
    keep_tap_through_changes(*tensor);
  }
  return {static_cast<Junction&>(*junction).self};
}

void tap_gradients(absl::Span<at::Tensor* const> tensors, uint64_t first_node,
                   GradientFunction function) {
  Node* node = tensors.size() == 1 ? tensors[0]->grad_fn().get() : nullptr;
  if (node != nullptr && node->sequence_nr() >= first_node &&
      node->thread_id() == at::RecordFunction::currentThreadId()) {
    // Taps made later belong to modules further out, which the gradient reaches first.
    auto& hooks = node->pre_hooks();
    hooks.insert(hooks.begin(),
                 std::make_unique<NodeTap>(tensors[0]->output_nr(), std::move(function)));
    keep_tap_through_changes(*tensors[0]);
    return;
  }
  join_gradients(tensors, [function = std::move(function)](absl::Span<at::Tensor> grads) mutable {
    if (std::ranges::any_of(grads, [](const at::Tensor& grad) { return grad.defined(); })) {
      function(grads);
    }
  });
}

int current_backward_pass() { return autograd::get_current_graph_task_id(); }

}  // namespace torchtap::internal
