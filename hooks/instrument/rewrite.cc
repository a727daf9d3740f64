#include "torchtap/hooks/instrument/rewrite.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "torchtap/hooks/instrument/outline.h"

namespace torchtap::instrument {
namespace {

constexpr std::string_view kForMethods = "#include \"torchtap/hooks/instrumented.h\"";
constexpr std::string_view kForHeirs = "#include \"torchtap/hooks/heir.h\"";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// One source, with what an earlier run inserted set aside.
struct File {
  File(const Source& source, const Names& methods) : source(source) {
    const std::vector<Token> all = tokenize(source.text);
    for (size_t i = 0; i < all.size();) {
      const bool is_ours = is_any_of(all[i], {"TORCHTAP_ENTER", "TORCHTAP_BEGIN", "TORCHTAP_END",
                                              "TORCHTAP_END_VOID", "TORCHTAP_HEIR"}) &&
                           i + 1 < all.size() && all[i + 1] == "(";
      if (!is_ours) {
        tokens.push_back(all[i++]);
        continue;
      }
      const size_t end = skip_brackets(all, i + 1);
      earlier[tokens.size()].emplace_back(all[i].begin(), all[end - 1].end());
      i = end;
    }
    shape = outline(tokens, methods);
  }

  const Source& source;
  std::vector<Token> tokens;
  std::map<size_t, std::vector<std::string_view>> earlier;  // By the token that follows.
  Outline shape;
};

// What the files together say of the names that may stand before `::forward`.
struct Facts {
  void add(const Outline& shape) {
    namespaces.insert(shape.namespaces.begin(), shape.namespaces.end());
    for (const Outline::Function& function : shape.functions) {
      if (!function.owner) continue;
      const ClassHead& owner = shape.classes[*function.owner].head;
      Declared& declared = methods[{owner.name, function.head.name.text}];
      declared.for_a_module |= !function.head.has_no_object && owner.has_bases;
      if (function.head.has_no_object)
        declared.static_arities.insert(function.head.parameters.size());
    }
  }

  struct Declared {
    bool for_a_module = false;
    std::set<size_t> static_arities;
  };
  std::set<std::string_view> namespaces;
  std::map<std::pair<std::string_view, std::string_view>, Declared> methods;
};

std::string without_spaces(std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  return text;
}

class Editor {
 public:
  Editor(const File& file, const Facts& facts, std::vector<std::string>& warnings)
      : file_(file), facts_(facts), warnings_(warnings) {}

  std::string edit(bool is_copy) {
    std::vector<bool> has_forward(file_.shape.classes.size());
    for (const Outline::Function& function : file_.shape.functions) {
      if (function.owner && function.head.name == "forward") has_forward[*function.owner] = true;
      if (function.open && may_be_of_a_module(function)) instrument(function, *function.open);
    }
    for (const Token& name : file_.shape.in_macros) warn(name, "a macro defines it");
    for (size_t i = 0; i < has_forward.size(); ++i) {
      const auto& [head, open] = file_.shape.classes[i];
      if (has_forward[i] || !head.has_bases || head.name.empty()) continue;
      insert_after(open, "TORCHTAP_HEIR(" + std::string(head.name) + ")");
      if (header_.empty()) header_ = kForHeirs;
    }
    settle_insertions();
    return apply(is_copy);
  }

 private:
  struct Edit {
    std::string_view replaced;
    std::string text;
  };
  struct Insertion {
    const char* at;
    std::string text;
  };

  void warn(const Token& name, std::string_view reason) {
    warnings_.push_back(file_.source.path + ":" + std::to_string(name.line) +
                        ": warning: " + std::string(name.text) +
                        " gets no hook point: " + std::string(reason) + ".");
  }

  bool may_be_of_a_module(const Outline::Function& function) {
    const FunctionHead& head = function.head;
    if (head.has_no_object || head.takes_autograd_context) return false;
    if (function.owner) return file_.shape.classes[*function.owner].head.has_bases;
    if (head.qualifier.empty()) return false;
    const auto found = facts_.methods.find({head.qualifier, head.name.text});
    if (found != facts_.methods.end()) {
      const Facts::Declared& declared = found->second;
      if (!declared.for_a_module) return false;
      if (!declared.static_arities.contains(head.parameters.size())) return true;
      warn(head.name, "it may be the static function of that name");
      return false;
    }
    if (facts_.namespaces.contains(head.qualifier)) return false;
    if (std::isupper(static_cast<unsigned char>(head.qualifier[0])) != 0 ||
        head.qualifier.ends_with("Impl"))
      return true;
    warn(head.name, "no file says whether '" + std::string(head.qualifier) +
                        "' is a class. Instrument its header together with this file");
    return false;
  }

  std::string macro_arguments(const FunctionHead& head) {
    std::string text = "((" + std::string(head.template_arguments ? "template " : "");
    text += head.name.text;
    if (head.template_arguments) text += "<" + *head.template_arguments + ">";
    text += ")";
    size_t position = 0;
    for (const auto& [given, name_at, is_pack] : head.parameters) {
      std::string name(given);
      if (name.empty()) {
        name = "torchtap_" + std::to_string(position);
        edits_.push_back({{name_at, name_at}, " " + name});
      }
      text += ", TORCHTAP_PASS(" + name + (is_pack ? ")..." : ")");
      ++position;
    }
    return text + ")";
  }

  void instrument(const Outline::Function& function, size_t open) {
    const FunctionHead& head = function.head;
    if (open + 1 == file_.tokens.size() || file_.tokens[open + 1] == "TORCHTAP_HOOK_POINT") return;
    if (!head.obstacle.empty()) return warn(head.name, head.obstacle);
    if (!head.deduces_result) {
      insert_after(open, "TORCHTAP_ENTER" + macro_arguments(head));
    } else if (function.close) {
      // The compiler must have seen a return statement before the function can call itself.
      insert_after(open, "TORCHTAP_BEGIN()");
      insertions_[*function.close].push_back(
          {file_.tokens[*function.close].begin(),
           (function.returns ? "TORCHTAP_END" : "TORCHTAP_END_VOID") + macro_arguments(head) +
               " "});
    } else {
      return warn(head.name, "its result is deduced, and its braces are in different #if branches");
    }
    header_ = kForMethods;
  }

  void insert_after(size_t token, const std::string& text) {
    insertions_[token + 1].push_back({file_.tokens[token].end(), " " + text});
  }

  // What an earlier run inserted stays, however it has been formatted, if it is still right.
  void settle_insertions() {
    for (const auto& [token, spans] : file_.earlier) {
      std::string had;
      std::string wanted;
      for (const std::string_view span : spans) had += span;
      for (const Insertion& insertion : insertions_[token]) wanted += insertion.text;
      if (without_spaces(had) == without_spaces(wanted)) {
        insertions_.erase(token);
      } else {
        for (const std::string_view span : spans) edits_.push_back({span, ""});
      }
    }
    for (const auto& [token, insertions] : insertions_) {
      for (const auto& [at, text] : insertions) edits_.push_back({{at, at}, text});
    }
  }

  bool has_header() const {
    return header_.empty() || std::ranges::any_of(file_.tokens, [this](const Token& token) {
             return token.text.starts_with(header_) || token.text.starts_with(kForMethods);
           });
  }

  std::string apply(bool is_copy) {
    std::string_view rest = file_.source.text;
    std::string result;
    if (rest.starts_with(kByteOrderMark)) {
      rest.remove_prefix(kByteOrderMark.size());
      if (!is_copy) result = kByteOrderMark;
    }
    const char* newline = rest.find("\r\n") == std::string_view::npos ? "\n" : "\r\n";
    const std::string include = has_header() ? "" : std::string(header_) + newline;
    if (is_copy) {
      result = include + "#line 1 \"";
      for (const char c : file_.source.path) result.append(c == '"' || c == '\\' ? "\\" : "") += c;
      result += "\"\n";
    } else if (!include.empty()) {
      // After the opening comment, unless the code begins on that comment's last line.
      const char* first = file_.tokens[0].begin();
      const char* at = first != rest.data() && first[-1] == '\n' ? first : rest.data();
      edits_.insert(edits_.begin(), {{at, at}, include});
    }
    std::ranges::stable_sort(edits_, {}, [](const Edit& edit) {
      return std::pair(edit.replaced.data(), edit.replaced.size());
    });
    for (const auto& [replaced, text] : edits_) {
      result.append(rest.substr(0, replaced.data() - rest.data())).append(text);
      rest.remove_prefix(replaced.data() + replaced.size() - rest.data());
    }
    return result.append(rest);
  }

  const File& file_;
  const Facts& facts_;
  std::vector<std::string>& warnings_;
  std::map<size_t, std::vector<Insertion>> insertions_;  // By the token that follows.
  std::vector<Edit> edits_;
  std::string_view header_;
};

}  // namespace

Rewritten rewrite(const std::vector<Source>& sources, Names methods, bool are_copies) {
  Names missing = methods;
  missing.erase("forward");
  methods.insert("forward");
  std::vector<File> files;
  files.reserve(sources.size());
  Facts facts;
  for (const Source& source : sources) {
    const Outline& shape = files.emplace_back(source, methods).shape;
    facts.add(shape);
    for (const Outline::Function& function : shape.functions)
      missing.erase(std::string(function.head.name.text));
  }
  Rewritten result;
  for (const File& file : files)
    result.texts.push_back(Editor(file, facts, result.warnings).edit(are_copies));
  for (const std::string& name : missing)
    result.warnings.push_back("warning: no class in these files has a method '" + name + "'.");
  return result;
}

}  // namespace torchtap::instrument
