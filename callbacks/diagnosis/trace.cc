#include "torchtap/callbacks/diagnosis/trace.h"

#include <algorithm>
#include <array>

namespace torchtap {

bool Trace::passes_on(std::string_view name) {
  static constexpr auto kNames = std::to_array<std::string_view>({"alias",
                                                                  "as_strided",
                                                                  "broadcast_tensors",
                                                                  "cat",
                                                                  "chunk",
                                                                  "clone",
                                                                  "contiguous",
                                                                  "detach",
                                                                  "expand",
                                                                  "expand_as",
                                                                  "flatten",
                                                                  "index",
                                                                  "index_select",
                                                                  "masked_select",
                                                                  "movedim",
                                                                  "mT",
                                                                  "narrow",
                                                                  "numpy_T",
                                                                  "permute",
                                                                  "repeat",
                                                                  "reshape",
                                                                  "reshape_as",
                                                                  "select",
                                                                  "slice",
                                                                  "split",
                                                                  "split_with_sizes",
                                                                  "squeeze",
                                                                  "stack",
                                                                  "t",
                                                                  "to",
                                                                  "transpose",
                                                                  "type_as",
                                                                  "unbind",
                                                                  "unflatten",
                                                                  "unsqueeze",
                                                                  "view",
                                                                  "view_as"});
  return std::ranges::find(kNames, name) != kNames.end();
}

bool Trace::is_product(std::string_view name) {
  return name.starts_with("conv") || name.starts_with("lstm") || name.starts_with("gru") ||
         name.starts_with("rnn_") ||
         is_one_of(name, {"addmm", "linear", "matmul", "mm", "bmm", "baddbmm", "bilinear", "einsum",
                          "mv"});
}

int Trace::source_of(int value) const {
  while (value >= 0 && values[value].op >= 0) {
    const Op& op = ops[values[value].op];
    const bool is_slight = op.name.starts_with("clamp") || is_one_of(op.name, {"dropout", "clip"});
    if (op.inputs.empty() || !(is_slight || passes_on(op.name))) break;
    const auto position = std::ranges::find(op.outputs, value) - op.outputs.begin();
    value = op.inputs[op.name == "broadcast_tensors" ? position : 0];
  }
  return value;
}

std::string_view Trace::maker_of(int value) const {
  const int source = source_of(value);
  return source < 0 || values[source].op < 0 ? "" : ops[values[source].op].name;
}

Place Trace::place_of(int op) const {
  if (op < 0) return modules[0].place;
  const auto& [place, is_stock_leaf] = modules[ops[op].module];
  return {place.module, place.type, is_stock_leaf ? "" : std::string(ops[op].name)};
}

std::vector<int> Trace::first_uses() const {
  std::vector<int> uses(values.size(), -1);
  for (int op = static_cast<int>(ops.size()); op-- > 0;) {
    for (const int input : ops[op].inputs) uses[input] = op;
  }
  return uses;
}

std::vector<bool> Trace::feeding(const std::vector<int>& ends) const {
  std::vector<bool> feeds(values.size());
  for (const int end : ends) feeds[end] = true;
  for (size_t i = ops.size(); i-- > 0;) {
    const Op& op = ops[i];
    if (op.is_times_zero || op.name.ends_with("_like") ||
        std::ranges::none_of(op.outputs, [&](int value) -> bool { return feeds[value]; }))
      continue;
    for (const int input : op.inputs) feeds[input] = true;
  }
  return feeds;
}

std::vector<bool> Trace::feeding_layers() const {
  std::vector<bool> feeds(values.size());
  for (size_t i = ops.size(); i-- > 0;) {
    const Op& op = ops[i];
    if (!op.applies_weights &&
        std::ranges::none_of(op.outputs, [&](int value) -> bool { return feeds[value]; }))
      continue;
    for (const int input : op.inputs) feeds[input] = true;
  }
  return feeds;
}

}  // namespace torchtap
