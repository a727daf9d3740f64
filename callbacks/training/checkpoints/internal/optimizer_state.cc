#include "torchtap/callbacks/training/checkpoints/internal/optimizer_state.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <torch/serialize/archive.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "torchtap/base/class_name.h"
#include "torchtap/base/libtorch/optimizer_fields.h"
#include "torchtap/base/libtorch/torch_calls.h"

namespace torchtap::internal {
namespace {

using torch::optim::Optimizer;

template <typename T>
concept TensorSequence =
    std::same_as<T, std::deque<at::Tensor>> || std::same_as<T, std::vector<at::Tensor>>;
template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
using Pair = std::tuple<double, double>;

template <typename T>
void put(State& state, const std::string& key, const T& value) {
  if constexpr (Optional<T>) {
    state.set(key + "/present", value.has_value());
    if (value) put(state, key, *value);
  } else if constexpr (TensorSequence<T>) {
    state.set(key, value.size());
    for (size_t i = 0; i < value.size(); ++i) state.set(absl::StrCat(key, "/", i), value[i]);
  } else if constexpr (std::same_as<T, Pair>) {
    state.set(key, std::vector{std::get<0>(value), std::get<1>(value)});
  } else {
    state.set(key, value);
  }
}

template <typename T>
void get(const State& state, const std::string& key, c10::Device device, T& value) {
  if constexpr (Optional<T>) {
    value.reset();
    if (state.integer(key + "/present") != 0) get(state, key, device, value.emplace());
  } else if constexpr (TensorSequence<T>) {
    value.resize(state.integer(key));
    for (size_t i = 0; i < value.size(); ++i)
      get(state, absl::StrCat(key, "/", i), device, value[i]);
  } else if constexpr (std::same_as<T, Pair>) {
    value = {state.numbers(key).at(0), state.numbers(key).at(1)};
  } else if constexpr (std::same_as<T, at::Tensor>) {
    value = state.tensor(key).defined() ? state.tensor(key).to(device) : at::Tensor();
  } else if constexpr (std::same_as<T, std::string>) {
    value = state.text(key);
  } else if constexpr (std::same_as<T, double>) {
    value = state.number(key);
  } else {
    value = static_cast<T>(state.integer(key));
  }
}

std::vector<at::Tensor> listed_parameters(const Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  append_parameters(optimizer, parameters);
  return parameters;
}

template <typename Visit>
void for_each_group_option(Optimizer& optimizer, Visit visit) {
  for (size_t i = 0; i < optimizer.param_groups().size(); ++i) {
    if (!optimizer.param_groups()[i].has_options()) continue;
    for_each_option(optimizer.param_groups()[i].options(), [&](const char* name, auto& value) {
      visit(absl::StrCat("options/", i, "/", name), value);
    });
  }
}

std::string own_archive(const Optimizer& optimizer) {
  torch::serialize::OutputArchive archive;
  optimizer.save(archive);
  std::string bytes;
  archive.save_to([&](const void* data, size_t size) {
    bytes.append(static_cast<const char*>(data), size);
    return size;
  });
  return bytes;
}

}  // namespace

State layout_of(const Optimizer& optimizer) {
  State layout;
  layout.set("class", class_name(typeid(optimizer)));
  for (size_t i = 0; i < optimizer.param_groups().size(); ++i) {
    const std::vector<at::Tensor>& parameters = optimizer.param_groups()[i].params();
    for (size_t j = 0; j < parameters.size(); ++j) {
      layout.set(absl::StrCat("group ", i, ", parameter ", j),
                 parameters[j].defined()
                     ? c10::str(parameters[j].scalar_type(), parameters[j].sizes())
                     : "undefined");
    }
  }
  return layout;
}

State options_of(Optimizer& optimizer) {
  State state;
  std::vector<double> rates;
  read_rates(optimizer, rates);
  state.set("rates", rates);
  for_each_group_option(optimizer,
                        [&](const std::string& key, const auto& value) { put(state, key, value); });
  return state;
}

std::vector<std::string> apply_changes(Optimizer& optimizer, const State& before,
                                       const State& now) {
  std::vector<std::string> changes;
  const auto in_group = [&](std::string_view group) {
    return optimizer.param_groups().size() > 1 ? absl::StrCat(" of group ", group) : "";
  };
  std::vector<double> rates;
  read_rates(optimizer, rates);
  const std::vector<double> old_rates = before.numbers("rates");
  const std::vector<double> new_rates = now.numbers("rates");
  for (size_t i = 0; i < std::min({rates.size(), old_rates.size(), new_rates.size()}); ++i) {
    if (old_rates[i] == new_rates[i]) continue;
    const bool has_moved = rates[i] != old_rates[i] && old_rates[i] != 0;
    rates[i] = has_moved ? rates[i] * (new_rates[i] / old_rates[i]) : new_rates[i];
    changes.push_back(absl::StrCat(
        "the learning rate", in_group(absl::StrCat(i)), " is ", new_rates[i], " in place of ",
        old_rates[i],
        has_moved ? absl::StrCat(" (", rates[i], " at this point of its schedule)") : ""));
  }
  write_rates(optimizer, rates);
  for_each_group_option(optimizer, [&]<typename T>(const std::string& key, T& value) {
    if (!(before.contains(key) || before.contains(key + "/present")) ||
        !(now.contains(key) || now.contains(key + "/present")))
      return;
    T old_value = value;
    T new_value = value;
    get(before, key, c10::kCPU, old_value);
    get(now, key, c10::kCPU, new_value);
    if (old_value == new_value) return;
    value = new_value;
    const std::vector<std::string_view> parts = absl::StrSplit(key, '/');
    changes.push_back(absl::StrCat(parts[2], in_group(parts[1]), " is ", spell_option(new_value),
                                   " in place of ", spell_option(old_value)));
  });
  return changes;
}

State state_of(Optimizer& optimizer) {
  State state = options_of(optimizer);
  bool is_stock = false;
  for_each_stock_optimizer([&]<typename Stock, typename, typename ParamState>() {
    if (typeid(optimizer) != typeid(Stock)) return;
    is_stock = true;
    int index = 0;
    for (const at::Tensor& parameter : listed_parameters(optimizer)) {
      const std::string prefix = absl::StrCat("parameters/", index++);
      const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (found == optimizer.state().end()) continue;
      state.set(prefix, true);
      for_each_state_field(static_cast<ParamState&>(*found->second),
                           [&](const char* name, const auto& value) {
                             put(state, absl::StrCat(prefix, "/", name), value);
                           });
    }
  });
  if (is_stock) return state;
  state.set("archive", own_archive(optimizer));
  if (optimizer.state().empty()) return state;
  torch::serialize::InputArchive written;
  written.load_from(state.text("archive").data(), state.text("archive").size(), at::kCPU);
  TORCH_CHECK(!written.keys().empty(), "Cannot save the optimizer ", class_name(typeid(optimizer)),
              ": it keeps a state, but saves none. Give it `save` and `load`.");
  return state;
}

void set_state(Optimizer& optimizer, const State& state) {
  const std::vector<at::Tensor> parameters = listed_parameters(optimizer);
  if (state.contains("archive")) {
    torch::serialize::InputArchive archive;
    // The archive names the device of the rank that has saved it.
    std::optional<at::Device> device;
    const auto is_beside_first = [&](const at::Tensor& each) {
      return each.device() == parameters[0].device();
    };
    if (!parameters.empty() && std::ranges::all_of(parameters, is_beside_first))
      device = parameters[0].device();
    archive.load_from(state.text("archive").data(), state.text("archive").size(), device);
    optimizer.load(archive);
  }
  for_each_stock_optimizer([&]<typename Stock, typename, typename ParamState>() {
    if (typeid(optimizer) != typeid(Stock)) return;
    optimizer.state().clear();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::string prefix = absl::StrCat("parameters/", i);
      if (!state.contains(prefix)) continue;
      auto fields = std::make_unique<ParamState>();
      for_each_state_field(*fields, [&](const char* name, auto& value) {
        get(state, absl::StrCat(prefix, "/", name), parameters[i].device(), value);
      });
      optimizer.state()[parameters[i].unsafeGetTensorImpl()] = std::move(fields);
    }
  });
  for_each_group_option(
      optimizer, [&](const std::string& key, auto& value) { get(state, key, c10::kCPU, value); });
  write_rates(optimizer, state.numbers("rates"));
}

}  // namespace torchtap::internal
