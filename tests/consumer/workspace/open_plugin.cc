#include <dlfcn.h>

#include <iostream>

// An argument names a library to load first, as another plugin would.
int main(int argc, char** argv) {
  if (argc > 1 && dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) == nullptr) return 1;
  void* plugin = dlopen("./plugin.so", RTLD_NOW);
  if (plugin == nullptr) {
    std::cout << dlerror() << "\n";
    return 1;
  }
  reinterpret_cast<void (*)()>(dlsym(plugin, "train"))();
}
