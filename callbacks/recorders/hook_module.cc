#include "torchtap/callbacks/recorders/hook_module.h"

#include <algorithm>
#include <ostream>

#include <c10/core/GradMode.h>

#include "absl/strings/str_join.h"
#include "torchtap/base/messages.h"
#include "torchtap/base/text_table.h"
#include "torchtap/hooks/register.h"
#include "torchtap/tree/operator_path.h"

namespace torchtap {

using internal::Sample;

namespace {

std::vector<at::Tensor> detached(size_t count, absl::FunctionRef<at::Tensor(size_t)> get,
                                 double divisor = 1) {
  std::vector<at::Tensor> tensors(count);
  for (size_t i = 0; i < count; ++i) {
    const at::Tensor tensor = get(i);
    if (!tensor.defined()) continue;
    // The scale is there because the true values are too small for half precision.
    const at::ScalarType wide = c10::promoteTypes(tensor.scalar_type(), at::kFloat);
    tensors[i] = divisor == 1 ? tensor.detach() : tensor.detach().to(wide).div(divisor);
  }
  return tensors;
}

// Registers a hook on each entry, which calls `observe(sample, place, call)` in sampled batches.
template <typename CallType, typename Register, typename Observe>
HookHandle on_places(const Selection& chosen, Register register_hook, const internal::Probe& probe,
                     Observe observe) {
  size_t next = 0;
  const auto factory = [&](const std::string& /*path*/) {
    const size_t index = next++;
    return [=, place = Source{.node = chosen.node(index), .op = chosen.op(index)}](CallType& call) {
      const std::shared_ptr<Sample> into = probe.sample();
      if (!into) return;
      const Sample::Timing timing(*into);
      into->attempt(place.node, [&] { observe(into, place, call); });
    };
  };
  return register_hook(chosen, factory, HookOptions().read_only(true));
}

Source source_at(Source place, std::string_view called, Direction direction, int32_t output,
                 int32_t call) {
  if (place.op == "*") place.op = internal::without_in_place(called);
  place.direction = direction;
  place.output = output;
  place.call = call;
  return place;
}

void run_all(const std::vector<HookModule::Function>& functions, Observation& seen) {
  const c10::AutoGradMode no_grad(false);
  for (const auto& function : functions) function(seen);
}

}  // namespace

int64_t Observation::step() const { return sample_->settings.step; }
Phase Observation::phase() const { return sample_->settings.phase; }

Source Observation::source_for(const std::string& field) const {
  TORCH_CHECK(!field.empty() && std::ranges::count(TensorStats::kFields, field) == 0,
              "Cannot record '", field, "' for '", path(),
              "': the name is empty, or that of a built-in statistic. Choose another.");
  Source source = source_;
  source.name = field;
  return source;
}

void Observation::record(const std::string& field, double value) {
  sample_->add_scalar(source_for(field), value);
}

void Observation::record(const std::string& field, const at::Tensor& value) {
  sample_->add_scalar(source_for(field), value);
}

void HookModule::add(Named function) {
  TORCH_CHECK(function.forward || function.backward || function.cleanup, "The function '",
              function.name, "' is empty.");
  TORCH_CHECK(std::ranges::count(functions_, function.name, &Named::name) == 0,
              "There is already a function named '", function.name, "'.");
  functions_.push_back(std::move(function));
  reattach_soon();
}

void HookModule::add_forward(const std::string& name, Function function) {
  add({name, std::move(function), {}, {}});
}

void HookModule::add_backward(const std::string& name, Function function) {
  add({name, {}, std::move(function), {}});
}

void HookModule::add_both(const std::string& name, Function function) {
  // Both directions call one object, so that a function with state has one state.
  const Function shared =
      [one = std::make_shared<Function>(std::move(function))](Observation& seen) { (*one)(seen); };
  add({name, shared, shared, {}});
}

void HookModule::add_cleanup(const std::string& name,
                             std::function<void(const ModuleRecord&)> function) {
  add({name, {}, {}, std::move(function)});
}

void HookModule::remove_function(const std::string& name) {
  TORCH_CHECK(std::erase_if(functions_, [&](const Named& f) { return f.name == name; }) > 0,
              "The recorder has no function named '", name, "'. ",
              internal::nearest_names(name, function_names()));
  reattach_soon();
}

void HookModule::clear_functions() {
  functions_.clear();
  reattach_soon();
}

std::vector<std::string> HookModule::function_names() const {
  std::vector<std::string> names;
  names.reserve(functions_.size());
  for (const Named& function : functions_) names.push_back(function.name);
  return names;
}

std::vector<HookModule::Function> HookModule::functions(Function Named::* which) const {
  std::vector<Function> found;
  for (const Named& function : functions_) {
    if (function.*which) found.push_back(function.*which);
  }
  return found;
}

HookHandle HookModule::attach_forward(const Selection& chosen) {
  const auto own = std::make_shared<std::vector<Function>>(functions(&Named::forward));
  const bool outputs = records_statistics() && options().forward();
  const bool gradients = records_statistics() && options().backward();
  const auto observe = [=](const std::shared_ptr<Sample>& into, const Source& place, Call& call) {
    const size_t node = place.node;
    const CallNumber number = into->number(node, call);
    const auto index = static_cast<int32_t>(number.index);
    const auto count = static_cast<int32_t>(call.num_outputs());
    if (count == 0 && (outputs || gradients) && place.op.empty())
      into->skip(node, internal::kNoTensors);
    for (int32_t i = 0; i < count; ++i) {
      if (outputs && !number.is_repeat)
        into->add_summary(source_at(place, call.op(), Direction::kForward, i, index),
                          call.output(i));
      if (!gradients) continue;
      into->on_gradient(call.output(i),
                        [source = source_at(place, call.op(), Direction::kBackward, i, index)](
                            Sample& sample, const at::Tensor& gradient) {
                          sample.add_summary(source, gradient);
                        });
    }
    if (own->empty() || number.is_repeat) return;
    Observation seen;
    seen.sample_ = into.get();
    seen.module_ = &call.module();
    seen.path_ = &call.path();
    seen.source_ = source_at(place, call.op(), Direction::kForward, 0, index);
    seen.inputs_ = detached(call.num_inputs(), [&](size_t i) { return call.input(i); });
    seen.outputs_ = detached(count, [&](size_t i) { return call.output(i); });
    run_all(*own, seen);
  };
  return on_places<Call>(chosen, register_forward_hook, probe(), observe);
}

HookHandle HookModule::attach_backward(const Selection& chosen) {
  const auto own = std::make_shared<std::vector<Function>>(functions(&Named::backward));
  if (own->empty()) return {};
  const auto observe = [=](const std::shared_ptr<Sample>& into, const Source& place,
                           BackwardCall& call) {
    const double scale = into->settings.loss_scale;
    Observation seen;
    seen.sample_ = into.get();
    seen.module_ = &call.module();
    seen.path_ = &call.path();
    seen.source_ =
        source_at(place, call.op(), Direction::kBackward, 0, into->number(place.node, call));
    seen.inputs_ =
        detached(call.num_grad_inputs(), [&](size_t i) { return call.grad_input(i); }, scale);
    seen.outputs_ =
        detached(call.num_grad_outputs(), [&](size_t i) { return call.grad_output(i); }, scale);
    run_all(*own, seen);
  };
  return on_places<BackwardCall>(chosen, register_backward_hook, probe(), observe);
}

HookHandle HookModule::attach(const Selection& chosen) {
  return attach_forward(chosen) + attach_backward(chosen);
}

std::vector<Finding> HookModule::detach(Context& /*context*/) {
  for (const Named& function : std::vector(functions_)) {
    if (function.cleanup) std::ranges::for_each(*this, function.cleanup);
  }
  return {};
}

std::ostream& operator<<(std::ostream& stream, const HookModule& recorder) {
  stream << static_cast<const Records&>(recorder);
  if (const auto names = recorder.function_names(); !names.empty()) {
    stream << "Functions: " << absl::StrJoin(names, ", ") << "\n";
  }
  std::vector<std::string> skipped;
  for (const auto& [path, type, reason] : recorder.skipped()) {
    skipped.push_back(internal::printable(path.empty() ? "(root)" : path) + " (" + type + ")");
  }
  if (!skipped.empty())
    stream << "Not hookable, so skipped: " << absl::StrJoin(skipped, ", ") << "\n";
  return stream;
}

}  // namespace torchtap
