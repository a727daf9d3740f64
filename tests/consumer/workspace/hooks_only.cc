#include <iostream>

#include "model.h"
#include "torchtap/hooks/hooks.h"

int main() {
  const Model model = make_model();
  int calls = 0;
  const auto hook = torchtap::register_forward_hook(torchtap::resolve(*model.module, "fc"),
                                                    [&](torchtap::Call&) { ++calls; });
  for (int i = 0; i < 20; ++i) model.train_step();
  std::cout << "hooked " << calls << " calls\n";
}
