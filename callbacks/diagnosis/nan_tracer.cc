#include "torchtap/callbacks/diagnosis/nan_tracer.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "torchtap/callbacks/diagnosis/internal/nan_trail.h"
#include "torchtap/callbacks/recorders/parameters.h"
#include "torchtap/callbacks/state.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

// No parameter can have this name, since it holds a dot.
constexpr const char* kGradInput = ".input";
constexpr const char* kOutsideModel = ".optimizer";
constexpr const char* kLoss = ".loss";

std::string place(const Source& source, const std::string& module) {
  if (source.name == kLoss) return "the loss";
  if (source.direction == Direction::kForward) return "the output of " + module;
  if (source.name.empty()) return "the gradient that reaches " + module + " from the code after it";
  if (source.name == kGradInput) return "the input gradient that " + module + " computes";
  if (source.name == kOutsideModel)
    return absl::StrCat("the gradient of the optimizer's parameter ", source.output,
                        ", which is not in the model");
  return absl::StrCat("the gradient of '", source.name, "' in ", module);
}

// The loss is checked last, but comes before every gradient.
const Summary* first_bad(const Reducer::Share& share) {
  const auto& all = share.record.summaries;
  const auto bad = std::ranges::find_if(all, [&](const Summary& summary) {
    return share.first_non_finite ? summary.source == share.first_non_finite->second
                                  : !summary.stats.all_finite();
  });
  if (bad == all.end()) return nullptr;
  const auto loss = std::ranges::find_if(all, [](const Summary& summary) {
    return summary.source.name == kLoss && !summary.stats.all_finite();
  });
  return bad->source.direction == Direction::kBackward && loss != all.end() ? &*loss : &*bad;
}

Finding describe(const Summary& bad, const std::optional<internal::NanTrail::Culprit>& culprit,
                 const Reducer::Share& share, const ModuleTree& tree) {
  const Source& source = bad.source;
  Finding finding = {"non-finite", tree.path(source.node), source.direction, share.record.step, ""};
  if (share.first_non_finite) finding.rank = share.first_non_finite->first;
  const std::string module = absl::StrCat(tree.nodes[source.node].type, " at '", finding.path, "'");
  const std::string when =
      absl::StrFormat("At %s step %d%s, the first non-finite values", name_of(share.record.phase),
                      finding.step, finding.rank ? absl::StrCat(" on rank ", *finding.rank) : "");
  const std::string counts = absl::StrFormat("%d NaN and %d infinite, of %d.", bad.stats.nans,
                                             bad.stats.infs, bad.stats.count);
  const bool is_forward = source.direction == Direction::kForward;
  if (culprit && is_forward && culprit->is_in_the_model && source.name != kLoss &&
      culprit->place.module != finding.path && !finding.path.empty() &&
      !culprit->place.module.starts_with(finding.path + ".")) {
    finding.path = culprit->place.path();
    finding.message = absl::StrCat(when, " came from ", culprit->place.str(),
                                   ", before the input of ", module, ". That then gave ", counts);
    return finding;
  }
  finding.message = absl::StrCat(when, " were in ", place(source, module), ": ", counts);
  if (culprit)
    absl::StrAppend(&finding.message, " They came from ", is_forward ? "" : "the backward of ",
                    culprit->place.str(), ".");
  return finding;
}

}  // namespace

struct NanTracer::Trails {
  // Checks a tensor, if a batch is being sampled.
  void add(const Probe& probe, const Source& source, const at::Tensor& tensor) {
    const std::shared_ptr<Sample> into = probe.sample();
    if (!into || !tensor.defined()) return;
    into->add_summary(source, tensor);
    has_news = true;
    const std::scoped_lock lock(mutex);
    if (current) current->note(source, tensor);
  }

  std::shared_ptr<internal::NanTrail> close() {
    const std::scoped_lock lock(mutex);
    if (current) {
      current->close();
      current->forget();
    }
    return std::exchange(current, nullptr);
  }

  std::shared_ptr<const internal::TracedModel> model;
  std::mutex mutex;
  std::shared_ptr<internal::NanTrail> current;
  struct Awaited {
    int64_t step, batch;
    std::shared_ptr<internal::NanTrail> trail;
  };
  std::deque<Awaited> awaited;
  bool has_checked_loss = false;
  std::atomic<bool> has_news = true;  // Since the parameters' gradients were checked.
};

NanTracer::NanTracer(OnNonFinite action, RecorderOptions options)
    : Recorder(std::move(options.every(options.every().value_or(1)).histograms(false))),
      action_(action) {}

NanTracer::~NanTracer() {
  if (trails_) trails_->close();
}

HookHandle NanTracer::attach(const Selection& chosen) {
  trails_ = std::make_shared<Trails>();
  HookHandle hooks = on_each(chosen, register_forward_hook, [this](size_t node) {
    return [node, probe = probe(), trails = trails_](Call& call) {
      const auto into = probe.sample();
      if (!into) return;
      const auto [index, is_repeat] = into->number(node, call);
      if (call.num_outputs() == 0) into->skip(node, kNoTensors);
      for (int32_t i = 0; !is_repeat && std::cmp_less(i, call.num_outputs()); ++i) {
        trails->add(probe, {node, Direction::kForward, i, static_cast<int32_t>(index)},
                    call.output(i));
      }
    };
  });
  hooks += on_each(chosen, register_backward_pre_hook, [this](size_t node) {
    return [node, probe = probe(), trails = trails_](BackwardCall& call) {
      const auto into = probe.sample();
      for (int32_t i = 0; into && std::cmp_less(i, call.num_grad_outputs()); ++i) {
        trails->add(probe, {node, Direction::kBackward, i, into->number(node, call)},
                    call.grad_output(i));
      }
    };
  });
  hooks += on_each(chosen, register_backward_hook, [this](size_t node) {
    return [node, probe = probe(), trails = trails_](BackwardCall& call) {
      const auto into = probe.sample();
      for (int32_t i = 0; into && std::cmp_less(i, call.num_grad_inputs()); ++i) {
        trails->add(probe, {node, Direction::kBackward, i, into->number(node, call), kGradInput},
                    call.grad_input(i));
      }
    };
  });
  return hooks;
}

void NanTracer::open_trail(bool is_extra) {
  const std::shared_ptr<Sample> into = collector();
  if (!into) return;
  if (!trails_->model) trails_->model = std::make_shared<internal::TracedModel>(context().model());
  const auto trail = std::make_shared<internal::NanTrail>(trails_->model, into);
  trail->waits_for_a_module = is_extra;
  trail->open();
  const std::scoped_lock lock(trails_->mutex);
  trails_->current = trail;
}

void NanTracer::begin_sample() {
  ++batch_;
  trails_->has_news = true;
  steered_ = trails_->has_checked_loss = false;
  open_trail(false);
}

void NanTracer::drop_sample() { trails_->close(); }

void NanTracer::add_gradients(Sample& into, bool only_if_new) const {
  const internal::VisibleWatches hidden(nullptr);
  if (context().has_loss() && !std::exchange(trails_->has_checked_loss, true))
    trails_->add(probe(), {.name = kLoss}, context().loss());
  if (into.settings.phase != Phase::kTrain || (only_if_new && !trails_->has_news)) return;
  const absl::Cleanup checked = [this] { trails_->has_news = false; };
  absl::flat_hash_set<const c10::TensorImpl*> seen;
  for (const auto& [node, name, parameter] : internal::parameters_in(*chosen())) {
    trails_->add(probe(), {node, Direction::kBackward, 0, 0, name}, parameter.grad());
  }
  if (!context().has_optimizer()) return;
  internal::for_each_module(context().model(), [&](const torch::nn::Module& module) {
    for (const auto& item : internal::parameters_of(module))
      seen.insert(item->unsafeGetTensorImpl());
  });
  int32_t index = 0;
  for (const at::Tensor& parameter : context().parameters()) {
    if (!seen.contains(parameter.unsafeGetTensorImpl()))
      into.add_summary({0, Direction::kBackward, index, 0, kOutsideModel}, parameter.grad());
    ++index;
  }
}

void NanTracer::end_sample() {
  const absl::Cleanup close = [this] {
    trails_->awaited.emplace_back(context().step(), batch_, trails_->close());
  };
  if (const auto into = collector()) add_gradients(*into, /*only_if_new=*/true);
}

// A batch may take several steps, so the sample starts again after each check.
void NanTracer::before_step(Context& context) {
  steered_ = true;
  const auto into = collector();
  if (!into) return;
  if (action_ == OnNonFinite::kReport && !is_free_to_commit(context)) {
    add_gradients(*into, /*only_if_new=*/false);
    const std::scoped_lock lock(trails_->mutex);
    if (trails_->current) trails_->current->waits_for_a_module = true;
    return;
  }
  trails_->has_news = true;
  commit(context);
  sample_again(context, Extra::kIfUsed);
  open_trail(true);
}

void NanTracer::save_state(State& state) const {
  Recorder::save_state(state);
  state.set("bad_steps", bad_steps());
}

void NanTracer::load_state(const State& state) {
  Recorder::load_state(state);
  if (findings().empty()) earlier_bad_steps_ = state.integer("bad_steps");
}

void NanTracer::conclude(Context& context, Reducer::Share& share) {
  auto& awaited = trails_->awaited;
  while (awaited.size() > 1 && awaited.front().step < share.record.step) awaited.pop_front();
  const auto [step, batch, trail] = std::move(awaited.front());
  awaited.pop_front();
  const absl::Cleanup keep_nothing = [&] {
    share.record.summaries.clear();
    share.record.scalars.clear();
  };
  const Summary* bad = first_bad(share);
  if (bad == nullptr) return;

  const Finding finding =
      describe(*bad, trail ? trail->culprit(bad->source, share.record.scalars) : std::nullopt,
               share, tree());
  if (std::exchange(bad_batch_, batch) != batch) {
    bad_steps_ = (findings().empty() ? 0 : bad_steps_) + 1;
    if (findings().size() < kMaxFindings) share.record.findings.push_back(finding);
  }

  if (action_ == OnNonFinite::kStopRun) context.cancel(Cancel::kRun);
  if (action_ == OnNonFinite::kSkipStep && context.phase() == Phase::kTrain && !context.failed()) {
    TORCH_CHECK(steered_ || context.account().sees_steps(), finding.message,
                " The NanTracer cannot skip the step, because the loop ",
                "does not take it through batch.step().");
    context.cancel(Cancel::kBatch);
  }
}

}  // namespace torchtap
