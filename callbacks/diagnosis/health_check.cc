#include "torchtap/callbacks/diagnosis/health_check.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "absl/strings/str_format.h"
#include "torchtap/callbacks/recorders/parameters.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

// Undefined if the tensor has no such form, or if that could be far larger.
at::Tensor dense_values(const at::Tensor& tensor) {
  if (tensor.is_quantized()) return tensor.dequantize();
  if (tensor.is_mkldnn()) return tensor.detach().to_dense();
  const bool is_plain = tensor.layout() == at::kStrided && !tensor.is_nested() &&
                        !tensor.is_meta() && !tensor.is_complex();
  return is_plain ? tensor.detach() : at::Tensor();
}

}  // namespace

HealthCheck::HealthCheck(RecorderOptions options, const HealthLimits& limits)
    : Recorder(std::move(options.validation(false).histograms(false))), limits_(limits) {
  TORCH_CHECK(limits.window() >= 1 && limits.gradient_ratio() > 1,
              "A health check needs a window of at least 1, and a gradient_ratio above 1.");
}

// For each ReLU and number of channels: those that have been positive in this window. Thread-safe.
class HealthCheck::Channels {
 public:
  using Alive = std::map<std::pair<size_t, int64_t>, at::Tensor>;

  void note(size_t node, const at::Tensor& output, int64_t dim) {
    const at::Tensor positive = output.transpose(0, dim).flatten(1).amax(1).gt(0);
    const std::scoped_lock lock(mutex_);
    at::Tensor& alive = alive_[{node, positive.numel()}];
    alive = alive.defined() ? alive.logical_or(positive) : positive;
  }

  Alive alive() {
    const std::scoped_lock lock(mutex_);
    return alive_;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    alive_.clear();
  }

 private:
  std::mutex mutex_;
  Alive alive_;
};

HookHandle HealthCheck::attach(const Selection& chosen) {
  channels_ = std::make_shared<Channels>();
  reported_.clear();
  window_ = {};
  judged_ = false;
  const auto& nodes = chosen.tree().nodes;
  const bool has_conv1d = std::ranges::count(nodes, "Conv1d", &ModuleTree::Node::type) > 0;
  std::set<size_t> layers;
  for (const auto& parameter : internal::parameters_in(chosen)) layers.insert(parameter.node);

  return on_each(chosen, register_forward_hook, [&](size_t node) {
    return [=, probe = probe(), channels = channels_, channel_dim = limits_.channel_dim(),
            type = nodes[node].type, is_layer = layers.contains(node)](Call& call) {
      const auto into = probe.sample();
      if (!into || call.num_outputs() == 0) return;
      const CallNumber number = into->number(node, call);
      const auto index = static_cast<int32_t>(number.index);
      if (is_layer) {
        call.observe_grad_output(0, [=](const at::Tensor& gradient) {
          into->add_summary({node, Direction::kBackward, 0, index}, gradient);
        });
      }
      const bool is_relu = type == "ReLU" || type == "ReLU6";
      if (number.is_repeat || !(is_relu || type == "Sigmoid" || type == "Tanh")) return;
      const Sample::Timing timing(*into);
      const at::Tensor y = dense_values(call.output(0));
      if (!y.defined()) {
        into->skip(
            node, "its output is sparse, nested, complex or meta, which has no channels to judge.");
      } else if (!is_relu) {
        const at::Tensor centred = type == "Tanh" ? y : y.mul(2).sub(1);
        into->add_scalar({.node = node, .call = index, .name = "saturated"},
                         centred.abs().gt(0.99).mean(at::kFloat));
      } else if (y.dim() >= 2 && y.numel() > 0) {
        channels->note(node, y, channel_dim.value_or(y.dim() == 3 && !has_conv1d ? 2 : 1));
      }
    };
  });
}

void HealthCheck::end_sample() {
  const auto into = collector();
  if (!into) return;
  for (const auto& [key, alive] : channels_->alive()) {
    into->add_scalar({.node = key.first,
                      .call = into->next_call(key.first, Direction::kForward),
                      .name = "dead"},
                     alive.logical_not().mean(at::kFloat));
  }
}

void HealthCheck::conclude(Context& context, Reducer::Share& share) {
  window_.last_step = context.step();
  window_.dead.clear();
  for (const auto& [source, value] : share.record.scalars) {
    if (source.name == "saturated") window_.saturated[source.node].add(value);
    if (source.name == "dead")
      window_.dead[source.node] = std::max(window_.dead[source.node], value);
  }
  for (const Summary& gradient : std::exchange(share.record.summaries, {})) {
    if (!window_.last_layer) window_.last_layer = gradient.source.node;
    const double norm = gradient.stats.all_finite() ? gradient.stats.l2 : 1e300;
    // A batch without any gradient here says little: a gate or a dropped path does that.
    if (norm > 0) window_.log_norms[gradient.source.node].add(std::log(norm));
  }
  if (++window_.samples == limits_.window()) share.record.findings = judge();
}

std::vector<Finding> HealthCheck::detach(Context& /*context*/) {
  return judged_ ? std::vector<Finding>() : judge();
}

void HealthCheck::report(std::vector<Finding>& findings, const std::string& kind, size_t node,
                         Direction direction, const std::string& problem) {
  if (!reported_.emplace(kind, node).second) return;
  const std::string path = tree().path(node);
  findings.push_back({kind, path, direction, window_.last_step,
                      absl::StrFormat("%s at '%s' %s, over %d sampled batches up to step %d.",
                                      tree().nodes[node].type, path, problem, window_.samples,
                                      window_.last_step)});
}

void HealthCheck::judge_gradients(std::vector<Finding>& findings) {
  const auto& norms = window_.log_norms;
  const auto last = window_.last_layer ? norms.find(*window_.last_layer) : norms.end();
  if (last == norms.end()) return;
  const auto [low, high] =
      std::ranges::minmax_element(norms, {}, [](auto& e) { return e.second.value(); });
  for (const auto& [layer, kind] : {std::pair(low, "vanishing"), std::pair(high, "exploding")}) {
    const double log_ratio = layer->second.value() - last->second.value();
    if (std::abs(log_ratio) < std::log(limits_.gradient_ratio())) continue;
    report(findings, kind, layer->first, Direction::kBackward,
           absl::StrFormat(
               "has %s gradients: their norm is %.2g, which is %.2g times the %.2g at '%s'", kind,
               std::exp(layer->second.value()), std::exp(log_ratio), std::exp(last->second.value()),
               tree().path(last->first)));
  }
}

std::vector<Finding> HealthCheck::judge() {
  std::vector<Finding> findings;
  for (const auto& [node, share] : window_.dead) {
    if (share < limits_.dead_share()) continue;
    report(findings, "dead", node, Direction::kForward,
           absl::StrFormat("has dead channels: %.0f%% were never positive", 100 * share));
  }
  for (const auto& [node, share] : window_.saturated) {
    if (!(share.value() >= limits_.saturated_share())) continue;
    report(findings, "saturated", node, Direction::kForward,
           absl::StrFormat("is saturated: %.0f%% of its outputs were at the ends of its range",
                           100 * share.value()));
  }
  judge_gradients(findings);
  window_ = {};
  judged_ = true;
  channels_->clear();
  return findings;
}

}  // namespace torchtap
