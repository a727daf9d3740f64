// Finds what a program trains, and runs tt::watch for it. See Note [The launcher].

#ifndef TORCHTAP_CALLBACKS_WATCH_LAUNCHER_WATCHER_H_
#define TORCHTAP_CALLBACKS_WATCH_LAUNCHER_WATCHER_H_

#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/base/libtorch/named.h"

namespace torchtap::internal::launcher {

// None of these throws. They are for any thread.

// Before the program's own code.
void start_watching();
// The program has asked for the module's parameters, or has set its mode. So it may be a root.
void note_module(Module& module);
// The optimizer has got a group of parameters. It may still be under construction.
void note_optimizer(const torch::optim::Optimizer& optimizer);
// A new model is being built, so the memory of those that have died is wanted back.
void end_dead_runs();
// Ends the runs, and prints the summary.
void finish_watching();

}  // namespace torchtap::internal::launcher

#endif  // TORCHTAP_CALLBACKS_WATCH_LAUNCHER_WATCHER_H_
