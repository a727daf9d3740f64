#include <algorithm>
#include <iostream>

#include "model.h"
#include "torchtap/callbacks/callbacks.h"

namespace tt = torchtap;

// Prints the fewest steps that any layer recorded, or else why torchtap refused.
extern "C" void train() try {
  const Model model = make_model();
  tt::CallbackList callbacks;
  auto& watch = callbacks.add<tt::HookModule>(tt::HookModuleOptions().every(1));
  auto run = callbacks.run(*model.module);
  size_t steps = 20;
  for (size_t i = 0; i < steps; ++i) {
    const auto batch = run.batch();
    model.train_step();
  }
  for (const std::string& path : model.module->named_children().keys()) {
    steps = std::min(steps, watch.series(path, tt::Direction::kBackward, "l2").size());
  }
  std::cout << "recorded " << steps << " steps\n";
} catch (const c10::Error& error) {
  std::cout << error.what_without_backtrace() << "\n";
}

int main() { train(); }
