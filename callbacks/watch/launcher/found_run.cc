#include "torchtap/callbacks/watch/launcher/found_run.h"

#include <algorithm>
#include <deque>
#include <utility>

#include <torch/optim/optimizer.h>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/callbacks/watch/launcher/function_recorder.h"
#include "torchtap/records/formats/run_folder.h"

namespace torchtap::internal::launcher {

namespace {

const std::type_info& type_of_options(const torch::optim::OptimizerOptions& options) {
  return typeid(options);
}

uint64_t next_recency() {
  static constinit std::atomic<uint64_t> clock = 0;
  return ++clock;
}

}  // namespace

class FoundRun::Copy : public Optimizer {
 public:
  explicit Copy(const Optimizer& original)
      : Optimizer(std::vector<torch::optim::OptimizerParamGroup>(), original.defaults().clone()),
        // The original may still be under construction, but its options tell its class.
        name(absl::StripSuffix(class_name(type_of_options(original.defaults())), "Options")) {}

  at::Tensor step(LossClosure /*closure*/) override { return {}; }

  void follow(const Optimizer& original) {
    const void* key = &original.defaults();
    if (std::exchange(followed_, key) == key &&
        count_parameters(original) == count_parameters(*this) &&
        original.param_groups().size() == param_groups_.size()) {
      if (!has_rates_) return;
      read_rates(original, rates_);
      has_rates_ = !rates_.empty();
      return write_rates(*this, rates_);
    }
    param_groups_.clear();
    for (const auto& group : original.param_groups()) param_groups_.push_back(group);
  }
  void follow_anew() { followed_ = nullptr; }

  const std::string name;
  std::vector<const void*> originals;

 private:
  const void* followed_ = nullptr;
  std::vector<double> rates_;
  bool has_rates_ = true;
};

class FoundRun::Progress : public Callback {
 public:
  explicit Progress(FoundRun& run) : run_(run) {}
  void after_backward(Context& /*context*/) override { run_.note_batch(); }
  void after_step(Context& /*context*/) override { run_.note_batch(); }

 private:
  FoundRun& run_;
};

FoundRun::FoundRun(const Flags& flags) : flags_(flags) {}
FoundRun::~FoundRun() = default;

void FoundRun::add(Root root) {
  for (const at::Tensor& each : all_parameters(*root.module))
    parameters_.insert(each.unsafeGetTensorImpl());
  roots_.push_back(std::move(root));
}

// A program may build its optimizer anew for each epoch, or for another phase of the training.
void FoundRun::add(const Optimizer& optimizer) {
  const void* key = &optimizer.defaults();
  auto copy = std::ranges::find_if(
      copies_, [&](const auto& each) { return std::ranges::count(each->originals, key) > 0; });
  if (copy == copies_.end()) {
    copy = std::ranges::find_if(copies_, [&](const auto& each) {
      return first_parameter(*each).is_same(first_parameter(optimizer));
    });
    if (copy == copies_.end() && !has_trained_)
      copy = copies_.insert(copy, std::make_unique<Copy>(optimizer));
    if (copies_.empty()) return;  // The run has been updating its weights by hand.
    if (copy == copies_.end()) copy = copies_.begin();
    (*copy)->originals.push_back(key);
  }
  (*copy)->follow_anew();
  if (!has_trained_) (*copy)->follow(optimizer);
  std::vector<at::Tensor> parameters;
  append_parameters(optimizer, parameters);
  for (const at::Tensor& each : parameters) parameters_.insert(each.unsafeGetTensorImpl());
}

void FoundRun::start() {
  if (has_trained_) return;
  end();
  std::vector<at::Tensor> loose;
  if (roots_.empty()) {
    for (const auto& copy : copies_) append_parameters(*copy, loose);
  }
  model_ = roots_.size() == 1 ? roots_[0].module : gather_roots(roots_, loose);
  if (folder_.empty()) folder_ = flags_.claim_folder();
  WatchOptions options = flags_.options;
  NamedOptimizers optimizers;
  for (const auto& copy : copies_) {
    const std::string name = copies_.size() == 1 ? "" : absl::StrCat(optimizers.size() + 1);
    options.setting(name.empty() ? "optimizer" : "optimizer." + name, copy->name);
    optimizers.emplace_back(name, *copy);
  }
  options.prepare([this](CallbackList& callbacks) {
    callbacks.add<Progress>(*this);
    if (flags_.options.activations() && !flags_.options.select())
      callbacks.add<FunctionRecorder>(sampling_options(flags_.options))
          .report_failures_to(callbacks.failures());
  });
  run_ = watch_model(*model_, optimizers, folder_, options);
  is_running_ = true;
  recency_ = next_recency();
}

void FoundRun::replay(const TrainingCall& call) { run_.replay(call); }

void FoundRun::leave_to_parent() {
  static absl::NoDestructor<std::deque<RunScope>> never_ended;
  if (std::exchange(is_running_, false)) never_ended->push_back(std::move(run_));
}

void FoundRun::start_in_child() {
  folder_.clear();
  has_trained_ = false;
  start();
}

// A model that builds its optimizer in its constructor seems to die when a shared_ptr takes it
// over.
void FoundRun::note_batch() {
  if (!has_trained_ && is_dead()) may_die_ = false;
  has_trained_ = true;
  recency_ = next_recency();
}

bool FoundRun::is_dead() const {
  return may_die_ && !roots_.empty() && std::ranges::all_of(roots_, &Root::is_dead);
}

std::string FoundRun::end() {
  if (!std::exchange(is_running_, false)) return "";
  if (!has_trained_) {
    run_.abandon();
    return "";
  }
  run_.end();
  const Records records = run_.records();
  std::string line =
      absl::StrCat(class_name(type_of(*model_)), ": ", run_.context().step(), " steps");
  if (const Series* loss = records.find_metric(Metric::kLoss))
    absl::StrAppendFormat(&line, ", loss from %.4g to %.4g", loss->points.front().value,
                          loss->points.back().value);
  const size_t findings = records.findings().size();
  absl::StrAppend(&line, ", ", findings == 0 ? "no" : absl::StrCat(findings),
                  findings == 1 ? " finding" : " findings", ". See ",
                  (folder_ / (flags_.options.page() ? kPageFileName : kRecordFileName)).native());
  return line;
}

Optimizer* FoundRun::copy_of(const Optimizer& optimizer) {
  for (const auto& copy : copies_) {
    if (std::ranges::count(copy->originals, &optimizer.defaults()) == 0) continue;
    copy->follow(optimizer);
    return copy.get();
  }
  return nullptr;
}

void FoundRun::forget(const Optimizer& optimizer) {
  for (const auto& copy : copies_) std::erase(copy->originals, &optimizer.defaults());
}

Module* FoundRun::stand_in_for(const Module* original) const {
  const auto found = std::ranges::find(roots_, original, &Root::original);
  return found == roots_.end() || (may_die_ && found->is_dead()) ? nullptr : found->module.get();
}

}  // namespace torchtap::internal::launcher
