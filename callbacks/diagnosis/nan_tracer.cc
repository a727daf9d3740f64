#include "torchtap/callbacks/diagnosis/nan_tracer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "torchtap/callbacks/recorders/parameters.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

// No parameter can have this name, since it holds a dot.
constexpr const char* kGradInput = ".input";

std::string place(const Source& source, const std::string& module) {
  if (source.direction == Direction::kForward) return "the output of " + module;
  if (source.name.empty()) return "the gradient that reaches " + module + " from the code after it";
  if (source.name == kGradInput) return "the input gradient that " + module + " computes";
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

void NanTracer::end_sample() {
  const auto into = collector();
  if (!into || into->settings.phase != Phase::kTrain) return;
  for (const auto& [node, name, parameter] : internal::parameters_in(*chosen())) {
    into->add_summary({node, Direction::kBackward, 0, 0, name}, parameter.grad());
  }
}

void NanTracer::before_step(Context& context) {
  steered_ = true;
  if (action_ == OnNonFinite::kReport) return commit_if_free(context);
  commit(context);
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
  bad_steps_ = bad_steps() + 1;
  if (findings().size() < kMaxFindings) share.record.findings.push_back(finding);

  if (action_ == OnNonFinite::kStopRun) context.cancel(Cancel::kRun);
  if (action_ == OnNonFinite::kSkipStep && context.phase() == Phase::kTrain && !context.failed()) {
    TORCH_CHECK(steered_, finding.message, " The NanTracer cannot skip the step, because the loop ",
                "does not take it through batch.step().");
    context.cancel(Cancel::kBatch);
  }
}

}  // namespace torchtap
