#include "torchtap/modules/summary.h"

#include <memory>
#include <ostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "torchtap/accessor/machinery/handles.h"
#include "torchtap/accessor/machinery/named_tensors.h"
#include "torchtap/base/libtorch/module_state.h"
#include "torchtap/base/libtorch/saved_tensors.h"
#include "torchtap/base/text_table.h"
#include "torchtap/hooks/register.h"
#include "torchtap/modules/internal/cost_counter.h"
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
  internal::TextTable table = {
      {{"path", "type", "output shape", "parameters", "FLOPs", "activation bytes"}}, 3, 6};
  for (const auto& [path, type, shapes, parameters, flops, bytes] : summary.rows) {
    table.rows.push_back({path.empty() ? "(root)" : path, type,
                          shapes ? absl::StrJoin(*shapes, " ", add_shape) : "-",
                          absl::StrCat(parameters), absl::StrCat(flops), absl::StrCat(bytes)});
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

ModelSummary::Shapes shapes_of(const TensorRefs& tensors) {
  ModelSummary::Shapes shapes;
  for (const at::Tensor* tensor : tensors) {
    if (tensor->defined()) shapes.push_back(tensor->sizes().vec());
  }
  return shapes;
}

ModelSummary summarize_in_mode(Module& root, bool is_training, SummarizedCall forward) {
  const Snapshot model(root);
  const std::vector<int64_t> counts = count_in_subtrees(model);
  std::vector<ModelSummary::Row> rows(model.modules.size());
  const std::thread::id caller = std::this_thread::get_id();
  CostCounter counter;
  const auto saved = std::make_shared<SavedBytes>(root);
  std::vector<bool> is_called(model.modules.size());
  HookHandle hooks;
  for (size_t node = 0; node < model.modules.size(); ++node) {
    if (!model.is_first(node)) continue;
    Module& module = *model.modules[node];
    ModelSummary::Row& row = rows[node];
    row = {model.tree.path(node), model.tree.nodes[node].type, std::nullopt, counts[node]};
    const bool is_empty_chain = row.type == "Sequential" && children_of(module).is_empty();
    if (!is_hookable(module) || model.is_never_called(node) || is_empty_chain) continue;
    const auto depth = std::make_shared<int>(0);  // A module may call itself.
    const auto count = [&, node, mark = std::make_shared<size_t>()](int64_t sign) {
      rows[node].flops += sign * counter.flops;
      if (sign < 0) *mark = saved->count_from_here();
      if (sign > 0) rows[node].activation_bytes += saved->since(*mark);
      is_called[node] = true;
    };
    hooks += register_forward_pre_hook(module, [=](Call& /*call*/) {
      if (std::this_thread::get_id() == caller && (*depth)++ == 0) count(-1);
    });
    hooks += register_forward_hook(
        module,
        [=, &row](Call& call) {
          if (std::this_thread::get_id() == caller && --*depth == 0) count(1);
          if (!row.output_shapes && call.has_output())
            row.output_shapes = shapes_of(call.frame().outputs());
        },
        HookOptions().always_call(true));
  }
  const absl::Cleanup put_back = [state = ModuleState(root, {})] { state.restore(); };
  const ModeScope mode(root, is_training);
  const at::AutoGradMode with_gradients(!c10::InferenceMode::is_enabled());
  saved->count_from_here();
  counter.open();
  int64_t all_bytes = 0;
  forward([&](const TensorRefs& outputs) {
    rows[0].output_shapes = shapes_of(outputs);
    all_bytes = saved->since(0);
  });
  // A module whose calls are not seen, such as a ModuleList, costs what its children do.
  for (size_t node = rows.size(); node-- > 1;) {
    const size_t parent = model.tree.nodes[node].parent;
    if (is_called[parent]) continue;
    rows[parent].flops += rows[node].flops;
    rows[parent].activation_bytes += rows[node].activation_bytes;
  }
  rows[0].flops = counter.flops;
  rows[0].activation_bytes = all_bytes;
  ModelSummary summary;
  for (size_t node = 0; node < rows.size(); ++node) {
    if (model.is_first(node)) summary.rows.push_back(rows[node]);
  }
  return summary;
}

}  // namespace

ModelSummary summarize_model(Module& root, SummarizedCall forward) {
  try {
    return summarize_in_mode(root, /*is_training=*/true, forward);
  } catch (const std::exception&) {
    return summarize_in_mode(root, /*is_training=*/false, forward);
  }
}

}  // namespace internal
}  // namespace torchtap
