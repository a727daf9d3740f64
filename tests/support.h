// Matchers and small models that the tests share.

#ifndef TORCHTAP_TESTS_SUPPORT_H_
#define TORCHTAP_TESTS_SUPPORT_H_

#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/linear.h>

namespace torchtap {

namespace nn = torch::nn;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using torch::Tensor;

inline ::testing::AssertionResult throws(const std::function<void()>& action,
                                         std::initializer_list<std::string> fragments) {
  std::string message;
  try {
    action();
    return ::testing::AssertionFailure() << "nothing was thrown";
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  for (const std::string& fragment : fragments) {
    if (message.find(fragment) == std::string::npos) {
      return ::testing::AssertionFailure() << "no '" << fragment << "' in: " << message;
    }
  }
  return ::testing::AssertionSuccess();
}

inline ::testing::AssertionResult close(const Tensor& a, const Tensor& b, double tolerance = 1e-5) {
  if (!a.defined() || !b.defined()) {
    return ::testing::AssertionResult(a.defined() == b.defined()) << "one tensor is undefined";
  }
  if (a.sizes() == b.sizes() && torch::allclose(a, b, tolerance, tolerance)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << a << "\ndiffers from\n" << b;
}

// Bit for bit, so 0 is not -0, and a NaN can equal itself. The devices and the strides may differ.
inline ::testing::AssertionResult same(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return close(a, b);
  const auto bytes = [](const Tensor& each) {
    const Tensor dense = each.detach().cpu().to_dense().resolve_conj().resolve_neg().contiguous();
    return std::string(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
  };
  if (a.sizes() == b.sizes() && a.dtype() == b.dtype() && bytes(a) == bytes(b))
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << a << "\nhas other bits than\n" << b;
}

inline Tensor floats(std::initializer_list<float> values) {
  return torch::tensor(std::vector<float>(values));
}

// y = weight * x, for one feature.
inline nn::Linear scale_by(double weight) {
  nn::Linear layer(nn::LinearOptions(1, 1).bias(false));
  layer->weight.detach().fill_(weight);
  return layer;
}

// A module with no forward, which holds the given children.
struct Box : nn::Module {
  Box(std::initializer_list<std::pair<std::string, std::shared_ptr<nn::Module>>> children = {}) {
    for (const auto& [name, child] : children) register_module(name, child);
  }
};

}  // namespace torchtap

// Expects the statement to throw an error whose message holds each of the fragments.
#define EXPECT_ERROR(statement, ...) \
  EXPECT_TRUE(::torchtap::throws([&] { static_cast<void>(statement); }, {__VA_ARGS__}))

#endif  // TORCHTAP_TESTS_SUPPORT_H_
