#include <dlfcn.h>

#include <iostream>

int main() {
  void* plugin = dlopen("./plugin.so", RTLD_NOW);
  if (plugin == nullptr) {
    std::cout << dlerror() << "\n";
    return 1;
  }
  reinterpret_cast<void (*)()>(dlsym(plugin, "train"))();
}
