#include "torchtap/tree/resolve.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_split.h"
#include "torchtap/base/messages.h"
#include "torchtap/tree/module_tree.h"

namespace torchtap {
namespace internal {
namespace {

int64_t clamp_bound(std::optional<int64_t> bound, int64_t otherwise, int64_t size) {
  if (!bound) return otherwise;
  return std::clamp<int64_t>(*bound < 0 ? *bound + size : *bound, 0, size);
}

// Appends the children that one step leads to. Returns the problem, if there is one.
std::string take_step(const Located& from, const Path::Step& step, std::vector<Located>& out) {
  const ChildDict& children = children_of(*from.module);
  const auto size = static_cast<int64_t>(children.size());
  const auto add = [&](const std::string& name, const std::shared_ptr<Module>& child) {
    if (child) out.push_back({child.get(), join_names(from.name, name)});
    return child ? "" : c10::str("has a null pointer as its child '", name, "'.");
  };
  if (const auto* name = std::get_if<std::string>(&step)) {
    if (const auto* child = children.find(*name)) return add(*name, *child);
    return c10::str("has no child '", *name, "'. ", nearest_names(*name, children.keys()));
  }
  if (const auto* slice = std::get_if<Path::Slice>(&step)) {
    const int64_t end = clamp_bound(slice->end, size, size);
    for (int64_t i = clamp_bound(slice->begin, 0, size); i < end; ++i) {
      add(children[i].key(), children[i].value());
    }
    return "";
  }
  const int64_t index = std::get<int64_t>(step);
  if (index < -size || index >= size) {
    return c10::str("has ", size, " children, so none at position ", index, ".");
  }
  const auto& child = children[index < 0 ? index + size : index];
  return add(child.key(), child.value());
}

}  // namespace

Module* find_dotted(Module& root, std::string_view name) {
  Module* module = &root;
  if (name.empty()) return module;
  for (const std::string_view part : absl::StrSplit(name, '.')) {
    const auto* child = children_of(*module).find(std::string(part));
    if (child == nullptr || !*child) return nullptr;
    module = child->get();
  }
  return module;
}

std::vector<Located> follow(Module& root, const Path& path, size_t num_steps, std::string_view text,
                            bool allow_slices) {
  std::vector<Located> here = {{&root, ""}};
  for (size_t i = 0; i < num_steps; ++i) {
    const Path::Step& step = path.steps()[i];
    TORCH_CHECK(allow_slices || !std::holds_alternative<Path::Slice>(step),
                "A slice names several modules; use select_path. It is ",
                point_at(text, path.offset(i)));
    std::vector<Located> next;
    for (const Located& from : here) {
      const std::string problem = take_step(from, step, next);
      TORCH_CHECK(problem.empty(), describe(type_of(*from.module), from.name), " ", problem,
                  " The path fails ", point_at(text, path.offset(i)));
      TORCH_CHECK(next.size() <= ModuleTree::kMaxNodes, "The path '", text, "' names over ",
                  ModuleTree::kMaxNodes, " modules.");
    }
    here = std::move(next);
  }
  return here;
}

std::vector<Located> locate(Module& root, std::string_view text, bool allow_slices) {
  if (Module* module = find_dotted(root, text)) return {{module, std::string(text)}};
  const Path path(text);
  return follow(root, path, path.steps().size(), text, allow_slices);
}

}  // namespace internal

torch::nn::Module& resolve(torch::nn::Module& root, std::string_view path) {
  return *internal::locate(root, path, false)[0].module;
}

std::string canonical_name(torch::nn::Module& root, std::string_view path) {
  return internal::locate(root, path, false)[0].name;
}

}  // namespace torchtap
