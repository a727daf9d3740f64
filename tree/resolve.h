// Finds the module at a path. The grammar is in "path.h"; the dotted names that
// `named_modules()` gives always work too, whatever characters they hold.
//
//   torch::nn::Module& attention = tt::resolve(*net, "layers[-1].self_attn");
//   tt::canonical_name(*net, "layers[-1].self_attn");  // "layers.5.self_attn"

#ifndef TORCHTAP_TREE_RESOLVE_H_
#define TORCHTAP_TREE_RESOLVE_H_

#include <string>
#include <string_view>
#include <vector>

#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/tree/path.h"

namespace torchtap {

// Both throw, with the position and the nearest existing names, if there is no such module. They
// refuse slices, which `select_path` takes.
torch::nn::Module& resolve(torch::nn::Module& root, std::string_view path);
std::string canonical_name(torch::nn::Module& root, std::string_view path);

namespace internal {

struct Located {
  Module* module;
  std::string name;
};

// The module with exactly this dotted name, or null.
Module* find_dotted(Module& root, std::string_view name);

// Follows the first `num_steps` steps of `path`, which was parsed from `text`.
std::vector<Located> follow(Module& root, const Path& path, size_t num_steps, std::string_view text,
                            bool allow_slices);
std::vector<Located> locate(Module& root, std::string_view text, bool allow_slices);

}  // namespace internal
}  // namespace torchtap

#endif  // TORCHTAP_TREE_RESOLVE_H_
