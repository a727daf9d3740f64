#include "torchtap/callbacks/diagnosis/nan_tracer.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "torchtap/callbacks/recorders/parameters.h"
#include "torchtap/callbacks/state.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

// No parameter can have this name, since it holds a dot.
constexpr const char* kGradInput = ".input";
constexpr const char* kOutsideModel = ".optimizer";

std::string place(const Source& source, const std::string& module) {
  if (source.direction == Direction::kForward) return "the output of " + module;
  if (source.name.empty()) return "the gradient that reaches " + module + " from the code after it";
  if (source.name == kGradInput) return "the input gradient that " + module + " computes";
  if (source.name == kOutsideModel)
    return absl::StrCat("the gradient of the optimizer's parameter ", source.output,
                        ", which is not in the model");
  return absl::StrCat("the gradient of '", source.name, "' in ", module);
}

}  // namespace

NanTracer::NanTracer(OnNonFinite action, RecorderOptions options)
    : Recorder(std::move(options.every(options.every().value_or(1)).histograms(false))),
      action_(action) {}

HookHandle NanTracer::attach(const Selection& chosen) {
  HookHandle hooks = on_each(chosen, register_forward_hook, [this](size_t node) {
    return [node, probe = probe()](Call& call) {
      const auto into = probe.sample();
      if (!into) return;
      const auto [index, is_repeat] = into->number(node, call);
      if (call.num_outputs() == 0) into->skip(node, kNoTensors);
      for (int32_t i = 0; !is_repeat && std::cmp_less(i, call.num_outputs()); ++i) {
        into->add_summary({node, Direction::kForward, i, static_cast<int32_t>(index)},
                          call.output(i));
      }
    };
  });
  hooks += on_each(chosen, register_backward_pre_hook, [this](size_t node) {
    return [node, probe = probe()](BackwardCall& call) {
      const auto into = probe.sample();
      for (int32_t i = 0; into && std::cmp_less(i, call.num_grad_outputs()); ++i) {
        into->add_summary({node, Direction::kBackward, i, into->number(node, call)},
                          call.grad_output(i));
      }
    };
  });
  hooks += on_each(chosen, register_backward_hook, [this](size_t node) {
    return [node, probe = probe()](BackwardCall& call) {
      const auto into = probe.sample();
      for (int32_t i = 0; into && std::cmp_less(i, call.num_grad_inputs()); ++i) {
        into->add_summary({node, Direction::kBackward, i, into->number(node, call), kGradInput},
                          call.grad_input(i));
      }
    };
  });
  return hooks;
}

void NanTracer::add_gradients(Sample& into) const {
  if (into.settings.phase != Phase::kTrain) return;
  absl::flat_hash_set<const c10::TensorImpl*> seen;
  for (const auto& [node, name, parameter] : internal::parameters_in(*chosen())) {
    into.add_summary({node, Direction::kBackward, 0, 0, name}, parameter.grad());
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
  if (const auto into = collector()) add_gradients(*into);
}

// A batch may take several steps, so the sample starts again after each check.
void NanTracer::before_step(Context& context) {
  steered_ = true;
  const auto into = collector();
  if (!into) return;
  if (action_ == OnNonFinite::kReport && !is_free_to_commit(context)) return add_gradients(*into);
  commit(context);
  sample_again(context, Extra::kIfUsed);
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
  const std::vector<Summary> summaries = std::exchange(share.record.summaries, {});
  const auto bad = std::ranges::find_if(summaries, [&](const Summary& summary) {
    return share.first_non_finite ? summary.source == share.first_non_finite->second
                                  : !summary.stats.all_finite();
  });
  if (bad == summaries.end()) return;

  Finding finding = {"non-finite", tree().path(bad->source.node), bad->source.direction,
                     context.step(), ""};
  if (share.first_non_finite) finding.rank = share.first_non_finite->first;
  const std::string module =
      absl::StrCat(tree().nodes[bad->source.node].type, " at '", finding.path, "'");
  finding.message = absl::StrFormat(
      "At %s step %d%s, the first non-finite values were in %s: %d NaN and %d infinite, of %d.",
      name_of(context.phase()), finding.step,
      finding.rank ? absl::StrCat(" on rank ", *finding.rank) : "", place(bad->source, module),
      bad->stats.nans, bad->stats.infs, bad->stats.count);
  if (!std::exchange(is_bad_, true)) {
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
