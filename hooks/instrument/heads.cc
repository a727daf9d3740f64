#include "torchtap/hooks/instrument/heads.h"

#include <algorithm>

namespace torchtap::instrument {
namespace {

constexpr std::string_view kReturnsReference = "it returns a reference";

bool has(Tokens tokens, std::string_view text) {
  return std::ranges::find(tokens, text, &Token::text) != tokens.end();
}

// The next token that is not inside a bracket which opens at `index`.
size_t next(Tokens tokens, size_t index) {
  return is_any_of(tokens[index], {"(", "[", "{", "<"}) ? skip_brackets(tokens, index) : index + 1;
}

std::vector<Token> without_attributes(Tokens tokens) {
  std::vector<Token> kept;
  for (size_t i = 0; i < tokens.size();) {
    const bool has_next = i + 1 < tokens.size();
    if (tokens[i] == "[" && has_next && tokens[i + 1] == "[") {
      i = skip_brackets(tokens, i);
    } else if (has_next && is_any_of(tokens[i], {"__attribute__", "__declspec", "alignas"})) {
      i = skip_brackets(tokens, i + 1);
    } else {
      if (!tokens[i].text.ends_with("_UNUSED")) kept.push_back(tokens[i]);
      ++i;
    }
  }
  return kept;
}

// The items between the brackets of a list, without their defaults.
std::vector<Tokens> items_of(Tokens brackets) {
  std::vector<Tokens> items;
  if (brackets.size() <= 2) return items;
  const Tokens list = brackets.subspan(1, brackets.size() - 2);
  for (size_t begin = 0; begin < list.size();) {
    size_t end = begin;
    while (end < list.size() && !is_any_of(list[end], {",", "="})) end = next(list, end);
    items.push_back(list.subspan(begin, end - begin));
    while (end < list.size() && list[end] != ",") end = next(list, end);
    begin = end + 1;
  }
  return items;
}

bool is_qualifier(const Token& token) {
  return is_any_of(token, {"const", "volatile", "__restrict", "__restrict__"});
}

// Whether the last token names what the others give a type to.
bool ends_in_name(Tokens item) {
  if (item.size() < 2 || item.back().kind != Token::kWord || item[item.size() - 2] == "::")
    return false;
  if (is_qualifier(item.back()) ||
      is_any_of(item.back(), {"int", "long", "short", "char", "double", "signed", "unsigned",
                              "auto", "float", "bool"}))
    return false;
  return !std::ranges::all_of(item.first(item.size() - 1), [](const Token& token) {
    return is_qualifier(token) || is_any_of(token, {"struct", "class", "enum", "typename"});
  });
}

// Cuts off what follows the name of an array, or of a pointer to a function or an array.
Tokens up_to_name(Tokens item) {
  for (size_t i = 1; i < item.size(); i = next(item, i)) {
    if (item[i] == "[") return item.first(i);
    if (item[i] != "(" || item[i - 1] == "decltype") continue;
    const size_t end = skip_brackets(item, i);
    const bool is_pointer = end < item.size() && is_any_of(item[end], {"(", "["});
    return item.first(is_pointer ? end - 1 : 0);
  }
  return item;
}

void read_parameters(Tokens brackets, FunctionHead& function) {
  const std::vector<Tokens> items = items_of(brackets);
  const auto count = [&](std::string_view text) {
    return std::ranges::count(brackets, text, &Token::text);
  };
  if (count("<") > count(">"))
    function.obstacle = "a default argument holds a `<`. Put it in parentheses";
  function.takes_autograd_context = !items.empty() && has(items[0], "AutogradContext");
  for (const Tokens whole : items) {
    if (whole.size() == 1 && whole[0] == "void") continue;
    const Tokens item = up_to_name(whole);
    if (item.empty() || is_any_of(item[0], {"...", "this"})) {
      function.obstacle = "a parameter cannot be passed on";
      continue;
    }
    const bool is_named = ends_in_name(item);
    const size_t type_size = item.size() - (is_named ? 1 : 0);
    function.parameters.push_back(
        {is_named ? item.back().text : "", item.back().end(), item[type_size - 1] == "..."});
  }
}

// As far as they have names. The rest are deduced or have defaults.
std::string arguments_for(Tokens brackets) {
  std::string arguments;
  for (const Tokens item : items_of(brackets)) {
    const bool is_type = item.size() == 2 && is_any_of(item[0], {"class", "typename"});
    if (item.empty() || item.back().kind != Token::kWord || !(is_type || ends_in_name(item))) break;
    arguments.append(arguments.empty() ? "" : ", ").append(item.back().text);
    if (item[item.size() - 2] == "...") return arguments + "...";
  }
  return arguments;
}

// What stands after the parameters.
void read_tail(Tokens tail, FunctionHead& function) {
  bool in_result = false;
  for (size_t i = 0; i < tail.size() && tail[i] != "requires"; i = next(tail, i)) {
    if (tail[i] == "->" && !in_result) {
      in_result = true;
      function.deduces_result = has(tail.subspan(i), "auto");
    } else if (in_result && is_any_of(tail[i], {"&", "&&"})) {
      function.obstacle = kReturnsReference;
    } else if (tail[i] == "&&") {
      function.obstacle = "it is only for rvalues";
    }
  }
  if (!tail.empty() && tail.back() == "try")
    function.obstacle = "its body is a try block. Put that inside braces";
}

struct Qualified {
  size_t begin;          // Of the whole name.
  size_t templates = 0;  // How many of its classes have template arguments.
  std::string_view last = {};
};

Qualified read_qualifiers(Tokens head, size_t name) {
  Qualified result = {name};
  while (result.begin >= 2 && head[result.begin - 1] == "::") {
    size_t word = result.begin - 2;
    if (head[word] == ">") {
      word = std::max<size_t>(opening_angle(head, word), 1) - 1;
      ++result.templates;
    }
    if (head[word].kind != Token::kWord) break;
    if (result.last.empty()) result.last = head[word].text;
    result.begin = word;
  }
  return result;
}

// What stands before the name.
void read_front(Tokens front, size_t class_templates, FunctionHead& function) {
  size_t templates = 0;
  for (size_t i = 0; i < front.size(); i = next(front, i)) {
    function.has_no_object |= is_any_of(front[i], {"static", "friend", "constexpr", "consteval"});
    if (i > 0 && front[i] == "<" && front[i - 1] == "template" && ++templates > class_templates) {
      const Tokens brackets = front.subspan(i, next(front, i) - i);
      if (brackets.size() > 2) function.template_arguments = arguments_for(brackets);
    }
  }
  const Tokens end = front.last(std::min<size_t>(front.size(), 2));
  function.deduces_result = has(end, "auto");
  if (!end.empty() && is_any_of(end.back(), {"&", "&&"})) function.obstacle = kReturnsReference;
}

}  // namespace

std::optional<FunctionHead> read_function(Tokens written, const Names& names) {
  const std::vector<Token> head = without_attributes(written);
  size_t name = 0;
  while (name + 1 < head.size() &&
         !(is_any_of(head[name + 1], {"(", "<"}) && names.contains(head[name].text))) {
    // After these come a constructor's members, a class's bases, or an expression.
    if (is_any_of(head[name], {":", "=", "operator"})) return std::nullopt;
    name = next(head, name);
  }
  if (name == 0 || name + 1 >= head.size() || is_any_of(head[name - 1], {".", "->"}))
    return std::nullopt;
  const size_t open = head[name + 1] == "<" ? next(head, name + 1) : name + 1;
  if (open >= head.size() || head[open] != "(") return std::nullopt;

  const Tokens all = head;
  const Qualified qualified = read_qualifiers(all, name);
  const size_t close = next(all, open);
  FunctionHead function;
  function.name = head[name];
  function.qualifier = qualified.last;
  read_front(all.first(qualified.begin), qualified.templates, function);
  if (open != name + 1) {
    function.template_arguments.emplace();
    for (size_t i = name + 2; i + 1 < open; ++i)
      function.template_arguments->append(i == name + 2 ? "" : " ").append(head[i].text);
  }
  read_parameters(all.subspan(open, close - open), function);
  read_tail(all.subspan(close), function);
  if (std::ranges::count(all.subspan(name), Token::kDirective, &Token::kind) > 0)
    function.obstacle = "its signature holds a preprocessor line";
  return function;
}

std::optional<ClassHead> read_class(Tokens written) {
  std::vector<Token> head = without_attributes(written);
  std::erase_if(head, [](const Token& token) { return token.kind == Token::kDirective; });
  size_t i = 0;
  while (i < head.size() && !is_any_of(head[i], {"class", "struct", "enum"})) i = next(head, i);
  if (i == head.size() || head[i] == "enum") return std::nullopt;
  std::string_view name;
  for (++i; i < head.size() && head[i] != ":"; i = next(head, i)) {
    if (is_any_of(head[i], {"(", "="})) name = {};
    if (head[i].kind == Token::kWord && head[i] != "final") name = head[i].text;
  }
  return ClassHead{name, i < head.size()};
}

}  // namespace torchtap::instrument
