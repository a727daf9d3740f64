// The way from a root to a module inside it.
//
//   tt::Path path = tt::Path("layers[-1]") / "heads['cls']";
//   path.str();  // "layers[-1].heads.cls"
//
//   path    = [ step { "." name | index } ]           the empty path is the root
//   step    = name | index
//   name    = bare | "<" any text ">"                 bare: none of \ . [ ] < > ( ) ' "
//   index   = "[" ( integer | quoted | slice ) "]"    an integer is a position among the
//   slice   = [ integer ] ":" [ integer ]             children, from the end if negative
//   quoted  = "'" any text "'" | '"' any text '"'     a backslash escapes the next character
//
// Space around any token is ignored. A path never executes anything.

#ifndef TORCHTAP_TREE_PATH_H_
#define TORCHTAP_TREE_PATH_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace torchtap {

class Path {
 public:
  static constexpr size_t kMaxBytes = 16384;
  static constexpr size_t kMaxSteps = 1024;

  struct Slice {
    std::optional<int64_t> begin, end;
    bool operator==(const Slice&) const = default;
  };
  using Step = std::variant<std::string, int64_t, Slice>;

  Path() = default;
  // Throws, with the position, if the text breaks the grammar or a limit.
  explicit Path(std::string_view text);

  const std::vector<Step>& steps() const { return steps_; }
  // Where step `index` began in the parsed text. 0 in a joined path.
  size_t offset(size_t index) const { return index < offsets_.size() ? offsets_[index] : 0; }

  // The normal spelling, which parses back to an equal path.
  std::string str() const;

  friend Path operator/(const Path& a, const Path& b);
  friend Path operator/(const Path& a, std::string_view b) { return a / Path(b); }
  bool operator==(const Path& other) const { return steps_ == other.steps_; }

 private:
  std::vector<Step> steps_;
  std::vector<size_t> offsets_;
};

// Joins two dotted names, as `named_modules()` spells them. Either may be empty.
std::string join_names(std::string_view parent, std::string_view child);

}  // namespace torchtap

#endif  // TORCHTAP_TREE_PATH_H_
