#include "torchtap/base/libtorch/module_access.h"

#include <mutex>
#include <string_view>
#include <typeindex>
#include <unordered_map>

#include <c10/util/Type.h>
#include <torch/nn/module.h>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "torchtap/base/libtorch/private_member.h"

namespace torchtap::internal {

TORCHTAP_OPEN_MEMBER(Parameters, Module, TensorDict, parameters_);
TORCHTAP_OPEN_MEMBER(Buffers, Module, TensorDict, buffers_);
TORCHTAP_OPEN_MEMBER(Children, Module, ChildDict, children_);

namespace {

std::string short_name(std::string_view name) {
  absl::ConsumePrefix(&name, "torchtap::HookedImpl<");
  std::string outermost;  // The text outside all brackets, since the last "::".
  int depth = 0;
  for (const char c : name) {
    if (c == '<' || c == '(' || c == '[') {
      ++depth;
    } else if (c == '>' || c == ')' || c == ']') {
      --depth;
    } else if (depth == 0 && c == ':') {
      outermost.clear();
    } else if (depth == 0 && c != ' ') {
      outermost += c;
    }
  }
  return outermost == "Impl" ? outermost : std::string(absl::StripSuffix(outermost, "Impl"));
}

}  // namespace

TensorDict& parameters_of(const Module& module) { return open<Parameters>(module); }
TensorDict& buffers_of(const Module& module) { return open<Buffers>(module); }
ChildDict& children_of(const Module& module) { return open<Children>(module); }

std::weak_ptr<Module> owner_of(const Module& module) {
  return const_cast<Module&>(module).weak_from_this();
}

const std::type_info& type_of(const Module& module) { return typeid(module); }
bool is_training(const Module& module) { return module.is_training(); }

const void* mark(Module& module) {
  auto& text = const_cast<std::string&>(children_of(module).key_description());
  text.reserve(sizeof(std::string));
  return text.data();
}

const void* mark_of(const Module& module) { return children_of(module).key_description().data(); }

const std::string& class_name(const std::type_info& type) {
  static absl::NoDestructor<std::unordered_map<std::type_index, std::string>> names;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  auto [entry, is_new] = names->try_emplace(type);
  if (is_new) entry->second = short_name(c10::demangle(type.name()));
  return entry->second;
}

std::string describe(const std::type_info& type, const std::string& path) {
  return path.empty() ? class_name(type) : absl::StrCat(class_name(type), " at '", path, "'");
}

}  // namespace torchtap::internal
