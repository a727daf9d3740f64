#include "torchtap/base/libtorch/torch_calls.h"

#include <algorithm>
#include <deque>

#include <torch/nn/module.h>
#include <torch/optim/lbfgs.h>

#include "absl/strings/str_cat.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/base/libtorch/optimizer_fields.h"

namespace torchtap::internal {
namespace {

struct Models : Module {
  bool is_training() const noexcept override {
    return std::ranges::any_of(children_of(*this),
                               [](const auto& each) { return (*each)->is_training(); });
  }
};

}  // namespace

void set_training(Module& model, bool trains) { model.train(trains); }
void clear_gradients(Module& model) { model.zero_grad(); }
void clear_gradients(torch::optim::Optimizer& optimizer) { optimizer.zero_grad(); }

void take_step(torch::optim::Optimizer& optimizer, std::function<at::Tensor()> closure) {
  optimizer.step(std::move(closure));
}

void append_state(const torch::optim::Optimizer& optimizer, std::vector<at::Tensor>& to) {
  const auto append = [&]<typename Field>(const char* /*name*/, const Field& field) {
    if constexpr (std::is_same_v<Field, at::Tensor>) to.push_back(field);
    if constexpr (std::is_same_v<Field, std::deque<at::Tensor>>)
      to.insert(to.end(), field.begin(), field.end());
  };
  for (const auto& [parameter, state] : optimizer.state()) {
    for_each_stock_optimizer([&, kept = state.get()]<typename, typename, typename ParamState>() {
      if (auto* fields = dynamic_cast<ParamState*>(kept)) for_each_state_field(*fields, append);
    });
  }
}

bool is_stock(const torch::optim::Optimizer& optimizer) {
  return std::string_view(typeid(optimizer).name()).starts_with("N5torch5optim");
}

bool is_lbfgs(const torch::optim::Optimizer& optimizer) {
  return !optimizer.param_groups().empty() && optimizer.param_groups()[0].has_options() &&
         dynamic_cast<const torch::optim::LBFGSOptions*>(&optimizer.param_groups()[0].options()) !=
             nullptr;
}

void append_parameters(const torch::optim::Optimizer& optimizer, std::vector<at::Tensor>& to) {
  for (const auto& group : optimizer.param_groups())
    to.insert(to.end(), group.params().begin(), group.params().end());
}

std::vector<const std::vector<at::Tensor>*> groups_of(const torch::optim::Optimizer& optimizer) {
  std::vector<const std::vector<at::Tensor>*> groups;
  for (const auto& group : optimizer.param_groups()) groups.push_back(&group.params());
  return groups;
}

at::Tensor first_parameter(const torch::optim::Optimizer& optimizer) {
  for (const auto& group : optimizer.param_groups()) {
    if (!group.params().empty()) return group.params()[0];
  }
  return {};
}

size_t count_parameters(const torch::optim::Optimizer& optimizer) {
  size_t count = 0;
  for (const auto& group : optimizer.param_groups()) count += group.params().size();
  return count;
}

void read_rates(const torch::optim::Optimizer& optimizer, std::vector<double>& rates) {
  rates.clear();
  try {
    for (const auto& group : optimizer.param_groups()) rates.push_back(group.options().get_lr());
  } catch (const c10::Error&) {
    rates.clear();  // That is how a class of options says that it has no rate.
  }
}

void write_rates(torch::optim::Optimizer& optimizer, const std::vector<double>& rates) {
  for (size_t i = 0; i < rates.size(); ++i)
    optimizer.param_groups().at(i).options().set_lr(rates[i]);
}

std::shared_ptr<Module> gather(const NamedModels& models) {
  TORCH_CHECK(!models.empty(), "A run needs at least one model.");
  const auto root = std::make_shared<Models>();
  for (const auto& [name, model] : models) {
    TORCH_CHECK(
        !name.empty() && name.find('.') == std::string::npos && !children_of(*root).contains(name),
        "Cannot name a model '", name, "'. Give each a name of its own, without a dot.");
    root->register_module(name, std::shared_ptr<Module>(owner_of(*model).lock(), model));
  }
  return root;
}

void add_settings(const std::string& key, torch::optim::Optimizer& optimizer,
                  std::map<std::string, std::string>& settings) {
  settings[key] = class_name(typeid(optimizer));
  std::vector<double> rates;
  read_rates(optimizer, rates);
  for (size_t i = 0; i < optimizer.param_groups().size(); ++i) {
    torch::optim::OptimizerParamGroup& group = optimizer.param_groups()[i];
    if (!group.has_options()) continue;
    const std::string prefix = i == 0 ? key + "." : absl::StrCat(key, ".", i, ".");
    if (i < rates.size()) settings[prefix + "lr"] = spell_option(rates[i]);
    for_each_option(group.options(), [&](const char* name, const auto& value) {
      settings[prefix + name] = spell_option(value);
    });
  }
}

}  // namespace torchtap::internal
