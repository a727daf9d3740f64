#include "torchtap/modules/summary.h"

#include <ostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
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

ModelSummary::Shapes shapes_of(const TensorRefs& tensors) {
  ModelSummary::Shapes shapes;
  for (const at::Tensor* tensor : tensors) {
    if (tensor->defined()) shapes.push_back(tensor->sizes().vec());
  }
  return shapes;
}

ModelSummary summarize_model(Module& root, absl::FunctionRef<ModelSummary::Shapes()> forward) {
  const Snapshot model(root);
  ModelSummary summary;
  summary.rows.reserve(model.modules.size());  // The hooks refer to rows.
  HookHandle hooks;
  for (size_t node = 0; node < model.modules.size(); ++node) {
    if (!model.is_first(node)) continue;
    Module& module = *model.modules[node];
    ModelSummary::Row& row = summary.rows.emplace_back(
        model.tree.path(node), model.tree.nodes[node].type, std::nullopt, count_parameters(module));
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
