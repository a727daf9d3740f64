// The models and optimizers of a run that has several.
//
//   callbacks.run({{"generator", *generator}, {"critic", *critic}},
//                 tt::RunOptions().optimizers({{"generator", adam}, {"critic", rmsprop}}));

#ifndef TORCHTAP_BASE_LIBTORCH_NAMED_H_
#define TORCHTAP_BASE_LIBTORCH_NAMED_H_

#include <string>
#include <utility>
#include <vector>

namespace torch::nn {
class Module;
}  // namespace torch::nn
namespace torch::optim {
class Optimizer;
}  // namespace torch::optim

namespace torchtap {

template <typename T>
struct Named {
  Named(std::string name, T& value) : name(std::move(name)), value(&value) {}

  std::string name;
  T* value;
};

// A model's name starts the paths of its modules: "critic.fc".
using NamedModels = std::vector<Named<torch::nn::Module>>;
using NamedOptimizers = std::vector<Named<torch::optim::Optimizer>>;

}  // namespace torchtap

#endif  // TORCHTAP_BASE_LIBTORCH_NAMED_H_
