#include "torchtap/callbacks/recorders/recorder.h"

#include <algorithm>
#include <string>

#include "torchtap/base/first_error.h"
#include "torchtap/base/messages.h"
#include "torchtap/hooks/intercept/operator_interceptor.h"

namespace torchtap {
namespace {

uint32_t field_bits(const std::optional<std::vector<std::string>>& names) {
  if (!names) return StepRecord().fields;
  const std::vector<std::string> known(TensorStats::kFields.begin(), TensorStats::kFields.end());
  uint32_t bits = 0;
  for (const std::string& name : *names) {
    const auto found = std::ranges::find(known, name);
    TORCH_CHECK(found != known.end(), "There is no statistic '", name, "'. ",
                internal::nearest_names(name, known));
    bits |= 1U << (found - known.begin());
  }
  return bits;
}

}  // namespace

Recorder::Recorder(RecorderOptions options)
    : RecordSection(options.memory_limit()),
      sampling_(*this, *this, std::move(options)),
      fields_(field_bits(sampling_.options().stats())) {}

void Recorder::start_run(Context& context) {
  must_reattach_ = false;
  sampling_.start(
      context, takes_operators(), [this](const Selection& selected) { return choose(selected); },
      [this](const Selection& chosen) { return attach(chosen); });
}

void Recorder::start_batch(Context& /*context*/) {
  if (!sampling_.is_due()) return;
  const internal::VisibleInterceptors hidden(nullptr);
  if (std::exchange(must_reattach_, false)) sampling_.set_hooks(attach(*chosen()));
  const Sample::Timing timing(*sampling_.open());
  try {
    begin_sample();
  } catch (...) {
    sampling_.discard();  // No end event will come.
    throw;
  }
}

internal::Sampling::Then Recorder::conclusion() {
  return [this](Reducer::Share& share) {
    share.record.fields = fields_;
    conclude(context(), share);
  };
}

void Recorder::end_batch(Context& /*context*/) {
  if (!sampling_.sample()) return;
  const internal::VisibleInterceptors hidden(nullptr);
  internal::FirstError error;
  if (const Sample::Timing timing(*sampling_.sample()); !sampling_.sample()->is_capturing())
    error.attempt([this] { end_sample(); });
  sampling_.submit(conclusion(), /*is_urgent=*/!may_conclude_late());
  error.rethrow();
}

void Recorder::end_run(Context& context) {
  sampling_.end([&] { return detach(context); });
}

}  // namespace torchtap
