// Finds the classes of one file, and the definitions of the wanted methods.

#ifndef TORCHTAP_HOOKS_INSTRUMENT_OUTLINE_H_
#define TORCHTAP_HOOKS_INSTRUMENT_OUTLINE_H_

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "torchtap/hooks/instrument/heads.h"
#include "torchtap/hooks/instrument/tokens.h"

namespace torchtap::instrument {

// Its numbers are indices of tokens.
struct Outline {
  struct Class {
    ClassHead head;
    size_t open;
  };
  struct Function {
    FunctionHead head;
    std::optional<size_t> owner;  // The class in which it stands.
    // Its braces. A declaration has neither, and a body that ends in another branch of an `#if` has
    // no `close`.
    std::optional<size_t> open = std::nullopt, close = std::nullopt;
    bool returns = false;  // The body has a return statement of its own.
  };

  std::vector<Class> classes;
  std::vector<Function> functions;
  std::vector<std::string_view> namespaces;
  std::vector<Token> in_macros;  // The names of methods that a macro defines.
};

// Reads every branch of an `#if`, except those of `#if 0`.
Outline outline(Tokens tokens, const Names& methods);

}  // namespace torchtap::instrument

#endif  // TORCHTAP_HOOKS_INSTRUMENT_OUTLINE_H_
