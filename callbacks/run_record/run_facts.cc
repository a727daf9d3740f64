#include "torchtap/callbacks/run_record/run_facts.h"

#include <string>

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>
#include <torch/version.h>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/base/version.h"

namespace torchtap::internal {
namespace {

namespace optim = torch::optim;

std::string spell(double value) { return absl::StrFormat("%.15g", value); }
std::string spell(int64_t value) { return absl::StrCat(value); }
std::string spell(bool value) { return value ? "true" : "false"; }
std::string spell(const std::string& value) { return value; }
std::string spell(const std::tuple<double, double>& pair) {
  return absl::StrCat(spell(std::get<0>(pair)), " ", spell(std::get<1>(pair)));
}
template <typename T>
std::string spell(const std::optional<T>& value) {
  return value ? spell(*value) : "none";
}

template <typename Options>
void add_options(const optim::OptimizerOptions& any, const std::string& prefix,
                 RunSettings& settings) {
  const auto* options = dynamic_cast<const Options*>(&any);
  if (options == nullptr) return;
#define ADD(name) \
  if constexpr (requires { options->name(); }) settings[prefix + #name] = spell(options->name())
  ADD(alpha);
  ADD(amsgrad);
  ADD(betas);
  ADD(centered);
  ADD(dampening);
  ADD(eps);
  ADD(history_size);
  ADD(initial_accumulator_value);
  ADD(line_search_fn);
  ADD(lr_decay);
  ADD(max_eval);
  ADD(max_iter);
  ADD(momentum);
  ADD(nesterov);
  ADD(tolerance_change);
  ADD(tolerance_grad);
  ADD(weight_decay);
#undef ADD
}

void add_optimizer(const Context& context, RunSettings& settings) {
  const optim::Optimizer& optimizer = context.optimizer();
  settings["optimizer"] = class_name(typeid(optimizer));
  std::vector<double> rates;
  read_learning_rates(context, rates);
  for (size_t i = 0; i < optimizer.param_groups().size(); ++i) {
    const optim::OptimizerParamGroup& group = optimizer.param_groups()[i];
    if (!group.has_options()) continue;
    const std::string prefix = i == 0 ? "optimizer." : absl::StrCat("optimizer.", i, ".");
    if (i < rates.size()) settings[prefix + "lr"] = spell(rates[i]);
    add_options<optim::AdagradOptions>(group.options(), prefix, settings);
    add_options<optim::AdamOptions>(group.options(), prefix, settings);
    add_options<optim::AdamWOptions>(group.options(), prefix, settings);
    add_options<optim::LBFGSOptions>(group.options(), prefix, settings);
    add_options<optim::RMSpropOptions>(group.options(), prefix, settings);
    add_options<optim::SGDOptions>(group.options(), prefix, settings);
  }
}

std::vector<at::Tensor> parameters_in(Module& model) {
  std::vector<at::Tensor> parameters;
  absl::flat_hash_set<const c10::TensorImpl*> seen;
  for_each_module(model, [&](const Module& module) {
    for (const auto& item : parameters_of(module)) {
      if (item->defined() && seen.insert(item->unsafeGetTensorImpl()).second)
        parameters.push_back(*item);
    }
  });
  return parameters;
}

}  // namespace

RunSettings settings_of(const Context& context) {
  int64_t all = 0;
  int64_t trainable = 0;
  for (const at::Tensor& parameter : parameters_in(context.model())) {
    all += parameter.numel();
    trainable += parameter.requires_grad() ? parameter.numel() : 0;
  }
  RunSettings settings = {{"model", class_name(type_of(context.model()))},
                          {"model.parameters", spell(all)},
                          {"model.trainable_parameters", spell(trainable)},
                          {"version.libtorch", TORCH_VERSION},
                          {"version.torchtap", kVersion}};
  if (context.has_optimizer()) add_optimizer(context, settings);
  return settings;
}

void read_learning_rates(const Context& context, std::vector<double>& rates) {
  rates.clear();
  if (!context.has_optimizer()) return;
  try {
    for (const auto& group : context.optimizer().param_groups())
      rates.push_back(group.options().get_lr());
  } catch (const c10::Error&) {
    rates.clear();  // That is how a class of options says that it has no rate.
  }
}

std::vector<at::Tensor> trained_parameters(const Context& context) {
  if (!context.has_optimizer()) return parameters_in(context.model());
  std::vector<at::Tensor> parameters;
  for (const auto& group : context.optimizer().param_groups()) {
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  }
  return parameters;
}

size_t count_optimized(const Context& context) {
  if (!context.has_optimizer()) return 0;
  size_t count = 0;
  for (const auto& group : context.optimizer().param_groups()) count += group.params().size();
  return count;
}

}  // namespace torchtap::internal
