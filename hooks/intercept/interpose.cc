#include "torchtap/hooks/intercept/interpose.h"

#include <dlfcn.h>

#include <c10/util/Exception.h>

namespace torchtap::internal {
namespace {

constexpr const char* kHiddenSymbols =
    "this program does not export torchtap's definitions of LibTorch's functions, or does not "
    "load LibTorch as a shared library. Export the torch::nn and at::_ops symbols (check "
    "--exclude-libs and version scripts), or depend on //hooks:core and use tt::Hooked<T>.";

Dl_info locate(const void* address) {
  Dl_info info{};
  dladdr(address, &info);
  return info;
}

const char* exported_name(const void* address) {
  const Dl_info info = locate(address);
  return info.dli_saddr == address ? info.dli_sname : nullptr;
}

// Asking the library itself, and not for the next definition, skips any second copy of torchtap.
void* find_in_libtorch(const char* name) {
  static void* const library = [] {
    constexpr const char* kModuleEval = "_ZN5torch2nn6Module4evalEv";
    const char* file = locate(dlsym(RTLD_DEFAULT, kModuleEval)).dli_fname;
    return file == nullptr ? nullptr : dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  }();
  return library == nullptr || name == nullptr ? nullptr : dlsym(library, name);
}

}  // namespace

void* find_original(const void* address) {
  void* original = find_in_libtorch(exported_name(address));
  TORCH_CHECK(original != nullptr, "torchtap cannot pass a call on to LibTorch: ", kHiddenSymbols);
  return original;
}

std::string interposition_obstacle(const void* address) {
  const char* name = exported_name(address);
  if (find_in_libtorch(name) == nullptr) return kHiddenSymbols;
  const Dl_info winner = locate(dlsym(RTLD_DEFAULT, name));
  if (winner.dli_fbase == locate(kHiddenSymbols).dli_fbase) return "";
  return std::string("the link order defeats interposition: calls go to ") + winner.dli_fname +
         ", which was loaded before torchtap. Link //hooks into the main program and nowhere "
         "else, and let no version script hide its torch::nn symbols, or depend on //hooks:core "
         "and use tt::Hooked<T>.";
}

}  // namespace torchtap::internal
