// The few calls into LibTorch's modules and optimizers, whose headers are slow to compile.

#ifndef TORCHTAP_BASE_LIBTORCH_TORCH_CALLS_H_
#define TORCHTAP_BASE_LIBTORCH_TORCH_CALLS_H_

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torchtap/base/libtorch/named.h"

namespace torchtap::internal {

void set_training(torch::nn::Module& model, bool trains);
void clear_gradients(torch::nn::Module& model);
void clear_gradients(torch::optim::Optimizer& optimizer);
void take_step(torch::optim::Optimizer& optimizer, std::function<at::Tensor()> closure = nullptr);
bool is_stock(const torch::optim::Optimizer& optimizer);
bool is_lbfgs(const torch::optim::Optimizer& optimizer);

// As the optimizer lists them, so a tied parameter may come twice.
void append_parameters(const torch::optim::Optimizer& optimizer, std::vector<at::Tensor>& to);
std::vector<const std::vector<at::Tensor>*> groups_of(const torch::optim::Optimizer& optimizer);
// The tensors that a stock optimizer keeps for its parameters.
void append_state(const torch::optim::Optimizer& optimizer, std::vector<at::Tensor>& to);
// Undefined if it has none.
at::Tensor first_parameter(const torch::optim::Optimizer& optimizer);
size_t count_parameters(const torch::optim::Optimizer& optimizer);

// One for each parameter group. Reading gives none if the options have no rate.
void read_rates(const torch::optim::Optimizer& optimizer, std::vector<double>& rates);
void write_rates(torch::optim::Optimizer& optimizer, const std::vector<double>& rates);

// A module that has the models as its children. Throws if a name is empty, dotted or repeated.
std::shared_ptr<torch::nn::Module> gather(const NamedModels& models);

// Adds the optimizer's class under the key, and each option of each group under a key that starts
// with it.
void add_settings(const std::string& key, torch::optim::Optimizer& optimizer,
                  std::map<std::string, std::string>& settings);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_LIBTORCH_TORCH_CALLS_H_
