#include "torchtap/modules/summary.h"

#include <ostream>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "torchtap/accessor/machinery/handles.h"
#include "torchtap/accessor/machinery/named_tensors.h"
#include "torchtap/base/text_table.h"
#include "torchtap/hooks/register.h"
#include "torchtap/tree/eval_scope.h"

namespace torchtap {

int64_t count_parameters(const torch::nn::Module& module, const CountOptions& options) {
  int64_t count = 0;
  for (const auto& tensor : internal::named_tensors(module, {.buffers = options.buffers(),
                                                             .frozen = !options.only_trainable(),
                                                             .recurse = options.recurse()})) {
    count += tensor->numel();
  }
  return count;
}

std::ostream& operator<<(std::ostream& stream, const ModelSummary& summary) {
  const auto add_shape = [](std::string* out, const auto& shape) {
    absl::StrAppend(out, "[", absl::StrJoin(shape, ", "), "]");
  };
  internal::TextTable table = {{{"path", "type", "output shape", "parameters"}}, 3, 4};
  for (const auto& [path, type, shapes, parameters] : summary.rows) {
    table.rows.push_back({path.empty() ? "(root)" : path, type,
                          shapes ? absl::StrJoin(*shapes, " ", add_shape) : "-",
                          absl::StrCat(parameters)});
  }
  return stream << table;
}

namespace internal {
namespace {

// A tied tensor counts once in every subtree that holds it. So each further holder adds it for
// itself, and takes it off where its way to the root meets that of the holder before.
std::vector<int64_t> count_in_subtrees(const Snapshot& model) {
  const auto& nodes = model.tree.nodes;
  std::vector<int64_t> counts(nodes.size());
  absl::flat_hash_map<const c10::TensorImpl*, size_t> latest_holder;
  for (size_t node = 0; node < nodes.size(); ++node) {
    const Handles handles = handles_of(*model.modules[node]);
    for (const TensorDict::Item& entry : parameters_of(*model.modules[node])) {
      const at::Tensor& tensor = tensor_in_use(handles, entry);
      if (!tensor.defined()) continue;
      counts[node] += tensor.numel();
      const auto [holder, is_new] = latest_holder.try_emplace(tensor.unsafeGetTensorImpl(), node);
      if (is_new) continue;
      size_t meeting = node;
      while (meeting > holder->second) meeting = nodes[meeting].parent;
      counts[meeting] -= tensor.numel();
      holder->second = node;
    }
  }
  for (size_t node = nodes.size(); node-- > 1;) counts[nodes[node].parent] += counts[node];
  return counts;
}

}  // namespace

ModelSummary::Shapes shapes_of(const TensorRefs& tensors) {
  ModelSummary::Shapes shapes;
  for (const at::Tensor* tensor : tensors) {
    if (tensor->defined()) shapes.push_back(tensor->sizes().vec());
  }
  return shapes;
}

ModelSummary summarize_model(Module& root, absl::FunctionRef<ModelSummary::Shapes()> forward) {
  const Snapshot model(root);
  const std::vector<int64_t> counts = count_in_subtrees(model);
  ModelSummary summary;
  summary.rows.reserve(model.modules.size());  // The hooks refer to rows.
  HookHandle hooks;
  for (size_t node = 0; node < model.modules.size(); ++node) {
    if (!model.is_first(node)) continue;
    Module& module = *model.modules[node];
    ModelSummary::Row& row = summary.rows.emplace_back(
        model.tree.path(node), model.tree.nodes[node].type, std::nullopt, counts[node]);
    const bool is_empty_chain = row.type == "Sequential" && children_of(module).is_empty();
    if (!is_hookable(module) || model.is_never_called(node) || is_empty_chain) continue;
    hooks += register_forward_hook(module, [&row](Call& call) {
      if (!row.output_shapes) row.output_shapes = shapes_of(call.frame().outputs());
    });
  }
  const EvalScope eval(root);
  summary.rows[0].output_shapes = forward();
  return summary;
}

}  // namespace internal
}  // namespace torchtap
