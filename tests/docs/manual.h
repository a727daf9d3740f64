// The names that the manual's snippets take for granted.

#ifndef TORCHTAP_TESTS_DOCS_MANUAL_H_
#define TORCHTAP_TESTS_DOCS_MANUAL_H_

#include <filesystem>
#include <functional>
#include <iostream>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/data/example.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/sgd.h>
#include <torch/serialize.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "re2/re2.h"
#include "torchtap/callbacks/callbacks.h"

namespace tt = torchtap;

struct Net : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return fc(features->forward(x)); }

  torch::nn::Sequential features = register_module(
      "features", torch::nn::Sequential(torch::nn::Conv2d(1, 4, 3), torch::nn::BatchNorm2d(4),
                                        torch::nn::ReLU(), torch::nn::Flatten()));
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(4 * 6 * 6, 10));
};

struct Manual : testing::Test {
  using Batches = std::vector<torch::data::Example<>>;

  Manual() {
    const auto folder = std::filesystem::path(testing::TempDir()) /
                        testing::UnitTest::GetInstance()->current_test_info()->name();
    std::filesystem::create_directories(folder);
    std::filesystem::current_path(folder);
  }

  // Runs a snippet, and looks for the manual's text in what it prints on either stream. Spaces and
  // line breaks count alike, and "..." stands for any text.
  static void expect_output(const std::function<void()>& snippet, const std::string& expected) {
    std::ostringstream printed;
    auto* const out = std::cout.rdbuf(printed.rdbuf());
    auto* const error = std::cerr.rdbuf(printed.rdbuf());
    EXPECT_NO_THROW(snippet());
    std::cout.rdbuf(out);
    std::cerr.rdbuf(error);
    const auto words = [](std::string_view text) {
      return absl::StrJoin(absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty()), " ");
    };
    std::string pattern;
    for (const std::string_view part : absl::StrSplit(expected, "..."))
      absl::StrAppend(&pattern, pattern.empty() ? "(?s)" : ".*", RE2::QuoteMeta(words(part)));
    EXPECT_TRUE(expected.empty() || RE2::FullMatch(words(printed.str()), pattern)) << "It prints:\n"
                                                                                   << printed.str();
  }

  bool is_seeded = (torch::manual_seed(0), true);
  std::shared_ptr<Net> net = std::make_shared<Net>();
  torch::Tensor x = torch::randn({2, 1, 8, 8});
  torch::Tensor w = torch::randn_like(net->fc->weight).requires_grad_();
  std::unique_ptr<Batches> loader =
      std::make_unique<Batches>(6, torch::data::Example<>(x, torch::arange(2)));
  torch::optim::SGD optimizer{net->parameters(), 0.01};
  tt::CallbackList callbacks;
};

#endif  // TORCHTAP_TESTS_DOCS_MANUAL_H_
