// The inputs of make_values.py, and what PyTorch gave for them.

#ifndef TORCHTAP_TESTS_REFERENCE_REFERENCE_H_
#define TORCHTAP_TESTS_REFERENCE_REFERENCE_H_

#include <fstream>
#include <iterator>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "torchtap/tests/support.h"

namespace torchtap {

inline Tensor pattern(const std::string& name, at::IntArrayRef shape) {
  const Tensor steps = torch::arange(c10::multiply_integers(shape), torch::kDouble);
  return (0.5 * torch::sin(0.37 * steps * steps + std::accumulate(name.begin(), name.end(), 0)))
      .reshape(shape);
}

inline std::vector<double> reference_values(const std::string& name) {
  std::ifstream file("tests/reference/values.txt");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(name + " ")) continue;
    std::istringstream numbers(line.substr(name.size()));
    return {std::istream_iterator<double>(numbers), {}};
  }
  ADD_FAILURE() << "values.txt has no " << name;
  return {};
}

inline ::testing::AssertionResult matches_pytorch(const std::string& name, const Tensor& tensor) {
  const Tensor projections = pattern(name, {4, tensor.numel()}).mv(tensor.detach().flatten());
  return close(projections, torch::tensor(reference_values(name), torch::kDouble), 1e-8)
         << " in " << name;
}

inline Tensor first_tensor(const Tensor& result) { return result; }
template <typename State>
Tensor first_tensor(const std::tuple<Tensor, State>& result) {
  return std::get<0>(result);
}

}  // namespace torchtap

#endif  // TORCHTAP_TESTS_REFERENCE_REFERENCE_H_
