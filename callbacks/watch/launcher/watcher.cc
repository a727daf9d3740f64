#include "torchtap/callbacks/watch/launcher/watcher.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <torch/optim/optimizer.h>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "torchtap/base/forks.h"
#include "torchtap/base/libtorch/backward_pass.h"
#include "torchtap/base/libtorch/checking_thread.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/base/messages.h"
#include "torchtap/callbacks/loop/direct_calls.h"
#include "torchtap/callbacks/watch/launcher/environment.h"
#include "torchtap/callbacks/watch/launcher/found_run.h"

namespace torchtap::internal::launcher {
namespace {

// Each run has three threads. This bounds them where the death of a model cannot be seen.
constexpr size_t kMaxRuns = 64;
constexpr size_t kMaxSummaryLines = 10;

// What torchtap does for a run, such as copying an optimizer, is not the program's.
constinit thread_local bool is_inside = false;

class Watcher {
 public:
  void note_module(Module& module) {
    if (std::ranges::any_of(runs_,
                            [&](const auto& run) { return run->stand_in_for(&module) != nullptr; }))
      return;
    const auto earlier = models_.find(&module);
    FoundModel found(module);
    const uint64_t order = earlier == models_.end() || earlier->second.model.is_dead()
                               ? ++clock_
                               : earlier->second.order;
    models_.insert_or_assign(&module, Numbered{std::move(found), order});
    if (models_.size() >= next_sweep_) {
      absl::erase_if(models_, [](const auto& each) { return each.second.model.is_dead(); });
      next_sweep_ = (2 * models_.size()) + 16;
    }
    watch_training_by_hand();
  }

  void note_optimizer(const Optimizer& optimizer) {
    has_optimizers_ = true;
    end_dead_runs();
    // A new optimizer may have its options where those of a dead one were.
    if (optimizer.param_groups().size() == 1) {
      for (const auto& run : runs_) run->forget(optimizer);
    }
    std::vector<at::Tensor> parameters;
    append_parameters(optimizer, parameters);
    if (parameters.empty()) return;
    const auto found = std::ranges::find_if(runs_, [&](const auto& run) {
      return std::ranges::any_of(parameters,
                                 [&](const at::Tensor& each) { return run->holds(each); });
    });
    FoundRun& run = found != runs_.end() ? **found : new_run();
    std::erase_if(parameters, [&](const at::Tensor& each) { return run.holds(each); });
    TensorSet wanted;
    for (const at::Tensor& each : parameters) wanted.insert(each.unsafeGetTensorImpl());
    if (!run.has_trained() && !wanted.empty()) {
      for (Root& root : find_roots(
               [&](const at::Tensor& each) { return wanted.contains(each.unsafeGetTensorImpl()); }))
        run.add(std::move(root));
    }
    run.add(optimizer);
    run.start();
  }

  // Returns the run of the optimizer or the module, which must then outlast the call.
  std::shared_ptr<FoundRun> translate(TrainingCall& call) {
    for (const auto& run : runs_) {
      Optimizer* copy = call.optimizer == nullptr ? nullptr : run->copy_of(*call.optimizer);
      Module* stand_in = call.module == nullptr ? nullptr : run->stand_in_for(call.module);
      if (copy == nullptr && stand_in == nullptr) continue;
      call.optimizer = copy;
      call.module = stand_in;
      return run;
    }
    return nullptr;
  }

  void note_backward(const TrainingCall& call) {
    if (has_optimizers_) return;
    unseen_losses_.clear();
    for (const at::Tensor& root : call.roots) {
      if (root.defined() && !root.is_nested() && root.numel() == 1)
        unseen_losses_.push_back(root.detach());
    }
    watch_training_by_hand();
  }

  void end_dead_runs() {
    for (size_t i = runs_.size(); i-- > 0;) {
      if (runs_[i]->has_trained() && runs_[i]->is_dead()) end_run(i);
    }
  }

  // A forked child gets runs of its own, when it first trains.
  void adopt_runs() {
    if (std::exchange(process_, {}).is_this_one()) return;
    pid = getpid();
    summary_.clear();
    is_main_program_ = false;
    for (const auto& run : runs_) run->leave_to_parent();
    std::erase_if(runs_, [](const auto& run) { return run->has_trained() && run->is_dead(); });
    for (const auto& run : runs_) run->start_in_child();
  }

  void finish() {
    is_finished_ = true;
    // A run waits for a step on another thread, which may need the lock. That finds all finished.
    mutex.unlock();
    const absl::Cleanup relock = [this] { mutex.lock(); };
    while (!runs_.empty()) end_run(0);
    for (size_t i = 0; i < std::min(summary_.size(), kMaxSummaryLines); ++i) say(summary_[i]);
    if (summary_.size() > kMaxSummaryLines)
      say(absl::StrCat(summary_.size() - kMaxSummaryLines, " more runs are in ",
                       flags_.out.native(), "."));
    if (summary_.empty() && is_main_program_)
      say("The program has trained no model in its own process, so nothing of it was recorded.");
  }

  bool is_own_process() const { return process_.is_this_one(); }
  bool is_finished() const { return is_finished_; }

  std::recursive_mutex mutex;
  std::atomic<pid_t> pid = getpid();  // Of the process that owns the runs.

 private:
  struct Numbered {
    FoundModel model;
    uint64_t order;
  };

  FoundRun& new_run() {
    if (runs_.size() >= kMaxRuns)
      end_run(std::ranges::min_element(runs_, {}, &FoundRun::recency) - runs_.begin());
    return *runs_.emplace_back(std::make_shared<FoundRun>(flags_));
  }

  void end_run(size_t index) {
    const std::shared_ptr<FoundRun> run = runs_[index];
    runs_.erase(runs_.begin() + static_cast<ptrdiff_t>(index));
    if (std::string line = run->end(); !line.empty()) summary_.push_back(std::move(line));
  }

  // The largest models of this thread that have a wanted parameter. Another thread's may be under
  // construction.
  std::vector<Root> find_roots(absl::FunctionRef<bool(const at::Tensor&)> is_wanted) const {
    struct Candidate {
      Root root;
      std::vector<at::Tensor> parameters;
      size_t size;
      uint64_t order;
    };
    std::vector<Candidate> candidates;
    for (const auto& [address, found] : models_) {
      Root root = found.model.is_of_this_thread() ? found.model.make_root() : Root{nullptr};
      if (!root.module) continue;
      std::vector<at::Tensor> parameters = all_parameters(*root.module);
      if (std::ranges::none_of(parameters, is_wanted)) continue;
      size_t size = parameters.size();
      for_each_module(*root.module, [&](Module& /*module*/) { ++size; });
      candidates.push_back({std::move(root), std::move(parameters), size, found.order});
    }
    std::ranges::sort(candidates, std::greater(),
                      [](const auto& each) { return std::pair(each.size, each.order); });
    TensorSet covered;
    std::erase_if(candidates, [&](const Candidate& each) {
      bool adds = false;
      for (const at::Tensor& parameter : each.parameters)
        adds |= covered.insert(parameter.unsafeGetTensorImpl()).second && is_wanted(parameter);
      return !adds;
    });
    std::ranges::sort(candidates, {}, &Candidate::order);
    std::vector<Root> roots;
    roots.reserve(candidates.size());
    for (Candidate& each : candidates) roots.push_back(std::move(each.root));
    return roots;
  }

  // A program without optimizers shows what it trains by the gradients of its first backward pass.
  void watch_training_by_hand() {
    if (has_optimizers_ || unseen_losses_.empty() || std::exchange(searched_at_, clock_) == clock_)
      return;
    end_dead_runs();
    std::vector<Root> roots = find_roots([&](const at::Tensor& each) {
      return each.is_leaf() && each.grad().defined() &&
             std::ranges::none_of(runs_, [&](const auto& run) { return run->holds(each); });
    });
    if (roots.empty()) return;
    FoundRun& run = new_run();
    for (Root& root : roots) run.add(std::move(root));
    run.start();
    const std::vector<at::Tensor> losses = std::exchange(unseen_losses_, {});
    run.replay({.kind = TrainingCall::kBackward, .roots = losses, .is_replay = true});
  }

  const Flags flags_;
  bool is_main_program_ = flags_.launch.starts_with(absl::StrCat(getpid(), "-"));
  Process process_;
  absl::flat_hash_map<const Module*, Numbered> models_;
  size_t next_sweep_ = 0;
  uint64_t clock_ = 0, searched_at_ = 0;
  std::vector<std::shared_ptr<FoundRun>> runs_;
  std::vector<at::Tensor> unseen_losses_;
  std::vector<std::string> summary_;
  bool has_optimizers_ = false, is_finished_ = false;
};

Watcher& watcher() {
  static absl::NoDestructor<Watcher> watcher;
  return *watcher;
}

void with_watcher(absl::FunctionRef<void(Watcher&)> action) {
  if (is_inside || is_checking_thread) return;
  is_inside = true;
  const absl::Cleanup leave = [] { is_inside = false; };
  const std::scoped_lock lock(watcher().mutex);
  try {
    if (!watcher().is_finished()) action(watcher());
  } catch (...) {
    static bool has_said = false;
    if (!std::exchange(has_said, true))
      say(absl::StrCat("Cannot watch a model: ", current_error(), " The program goes on."));
  }
}

void filter(const TrainingCall& call, absl::FunctionRef<void(const TrainingCall&)> next) {
  if (is_inside || current_backward_pass() >= 0) return next(call);
  TrainingCall translated = call;
  std::shared_ptr<FoundRun> run;
  with_watcher([&](Watcher& watcher) {
    watcher.adopt_runs();
    run = watcher.translate(translated);
  });
  next(translated);
  if (call.kind == TrainingCall::kBackward)
    with_watcher([&](Watcher& watcher) { watcher.note_backward(call); });
}

}  // namespace

void start_watching() {
  if (const char* earlier = std::getenv(kEarlierPreload)) setenv("LD_PRELOAD", earlier, 1);
  unsetenv(kEarlierPreload);
  watcher();
  // The child's only thread has another identity, so it gets a new mutex.
  pthread_atfork([] { watcher().mutex.lock(); }, [] { watcher().mutex.unlock(); },
                 [] { std::construct_at(&watcher().mutex); });
  set_call_filter(filter);
}

void note_module(Module& module) {
  with_watcher([&](Watcher& watcher) { watcher.note_module(module); });
}

void note_optimizer(const Optimizer& optimizer) {
  with_watcher([&](Watcher& watcher) {
    watcher.adopt_runs();
    watcher.note_optimizer(optimizer);
  });
}

void end_dead_runs() {
  with_watcher([](Watcher& watcher) {
    if (watcher.is_own_process()) watcher.end_dead_runs();
  });
}

void finish_watching() {
  // A child of `vfork` shares this memory, and must not touch it.
  if (watcher().pid != getpid()) return;
  with_watcher([](Watcher& watcher) { watcher.finish(); });
}

}  // namespace torchtap::internal::launcher
