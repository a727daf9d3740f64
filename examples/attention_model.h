// One layer of attention, written with plain functions. It reads a sequence of tokens, of which one
// is marked, and says which token that is.

#ifndef EXAMPLES_ATTENTION_MODEL_H_
#define EXAMPLES_ATTENTION_MODEL_H_

#include <cmath>

#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

namespace examples {

// A marked token is its plain one plus kTokens.
inline constexpr int64_t kTokens = 8, kHeads = 4, kHeadWidth = 8, kWidth = kHeads * kHeadWidth;

struct AttentionImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    const auto parts =
        qkv(x).unflatten(2, {3, kHeads, kHeadWidth}).permute({2, 0, 3, 1, 4}).unbind();
    const torch::Tensor scores = torch::matmul(parts[0], parts[1].mT()) / std::sqrt(kHeadWidth);
    const torch::Tensor heads = torch::matmul(torch::softmax(scores, -1), parts[2]);
    return heads.transpose(1, 2).flatten(2);
  }

  torch::nn::Linear qkv = register_module("qkv", torch::nn::Linear(kWidth, 3 * kWidth));
};
TORCH_MODULE(Attention);

struct FinderImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& tokens) {
    return read_out(attention(embed(tokens)).select(1, -1));
  }

  torch::nn::Embedding embed = register_module("embed", torch::nn::Embedding(2 * kTokens, kWidth));
  Attention attention = register_module("attention", Attention());
  torch::nn::Linear read_out = register_module("read_out", torch::nn::Linear(kWidth, kTokens));
};
TORCH_MODULE(Finder);

}  // namespace examples

#endif  // EXAMPLES_ATTENTION_MODEL_H_
