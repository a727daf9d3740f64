// A set of modules of one model.
//
//   tt::Selection convs = tt::select(*net, "#features > Conv2d");   // "sheet.h" has the grammar.
//   tt::Selection late = tt::select_path(*net, "layers[-2:]");
//   tt::Selection dense = tt::select_all(*net).under("head").of_type<torch::nn::Linear>();
//   for (const auto& [path, module] : convs | dense) std::cout << path << "\n";
//
// It may also hold operators inside modules, under paths like "block::relu".
//
// A selection is in the model's order and holds each module once, under the first path by which
// it matched. It shows the model as it was when selected, and keeps its modules alive, except a
// root that no shared_ptr owns. Whatever matches nothing throws, unless `allow_empty` is set.

#ifndef TORCHTAP_TREE_SELECTION_H_
#define TORCHTAP_TREE_SELECTION_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "torchtap/tree/sheet.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace torchtap {
namespace internal {

struct Snapshot;

// The module class behind T, which is a holder or already a module class.
template <typename T>
struct ImplOf : std::type_identity<T> {};
template <typename T>
  requires requires { typename T::ContainedType; }
struct ImplOf<T> : std::type_identity<typename T::ContainedType> {};

template <typename... Types>
bool is_any_of(const torch::nn::Module& module) {
  return (... || (dynamic_cast<const typename ImplOf<Types>::type*>(&module) != nullptr));
}

}  // namespace internal

struct SelectedModule {
  std::string path;
  torch::nn::Module* module;
};

struct SkippedModule {
  std::string path;
  std::string type;
  std::string reason;
};

class Selection {
 public:
  using Predicate = absl::FunctionRef<bool(const std::string& path, torch::nn::Module& module)>;

  size_t size() const { return modules_.size(); }
  bool empty() const { return modules_.empty(); }
  auto begin() const { return modules_.begin(); }
  auto end() const { return modules_.end(); }
  const SelectedModule& operator[](size_t index) const { return modules_.at(index); }
  std::vector<std::string> paths() const;

  // The whole model, and the node in it of the module at `index`.
  const ModuleTree& tree() const;
  size_t node(size_t index) const { return nodes_.at(index); }

  // Empty, unless the entry at `index` stands for operators inside its module.
  const std::string& op(size_t index) const { return ops_.at(index); }

  // These operators, such as "relu, softmax", inside each selected module. One that is called
  // inside several of the modules belongs to the innermost.
  Selection operators(std::string_view names) const;

  // The same modules, in a selection whose narrowings may come out empty.
  Selection allow_empty() const;
  bool allows_empty() const { return allow_empty_; }

  // Narrowing. A shared module stays if any of the paths by which it was selected passes.
  Selection where(Predicate predicate) const;
  Selection narrow(std::string_view sheet, const std::string& tag = "") const;
  // An RE2 pattern that must match the whole dotted path.
  Selection matching(std::string_view pattern) const;
  // The modules at `path` and inside it.
  Selection under(std::string_view path) const;
  Selection leaves() const;
  // By C++ type, subclasses included. Each type is a holder or a module class.
  template <typename... Types>
  Selection of_type() const {
    return filter([](auto&, auto& m) { return internal::is_any_of<Types...>(m); }, "of_type");
  }
  template <typename... Types>
  Selection except_type() const {
    return filter([](auto&, auto& m) { return !internal::is_any_of<Types...>(m); }, "except_type");
  }

  // Union, intersection and difference. Both sides must come from one root, unchanged between.
  Selection operator|(const Selection& other) const;
  Selection operator&(const Selection& other) const;
  Selection operator-(const Selection& other) const;

  // The modules that attaching hooks would reach, and those that it would skip. A module that
  // cannot be hooked is skipped if it was swept up by `*`, a pattern or a predicate. If it was
  // named, or if no module is left, `hookable` throws.
  Selection hookable() const;
  std::vector<SkippedModule> skipped() const;

 private:
  using Matches = Sheet::Places;
  friend Selection select(torch::nn::Module&, std::string_view, const SelectOptions&);
  friend Selection select_path(torch::nn::Module&, std::string_view, const SelectOptions&);

  Selection(std::shared_ptr<const internal::Snapshot> snapshot, Matches matches, bool allow_empty);
  Selection filter(Predicate predicate, std::string_view what) const;
  Selection keep(absl::FunctionRef<bool(size_t node, const std::string& op)> passes,
                 std::string_view what) const;
  Selection keep_by_module(const Selection& other, bool wanted, std::string_view what) const;
  void check_same_model(const Selection& other) const;
  std::string obstacle(size_t node) const;

  std::shared_ptr<const internal::Snapshot> snapshot_;
  Matches matches_;
  bool allow_empty_;
  std::vector<SelectedModule> modules_;
  std::vector<size_t> nodes_;
  std::vector<std::string> ops_;
};

Selection select(torch::nn::Module& root, std::string_view sheet,
                 const SelectOptions& options = {});

// The root and every module in it.
Selection select_all(torch::nn::Module& root);

// The modules at a path, which may hold slices, and may end in operators.
Selection select_path(torch::nn::Module& root, std::string_view path,
                      const SelectOptions& options = {});

}  // namespace torchtap

#endif  // TORCHTAP_TREE_SELECTION_H_
