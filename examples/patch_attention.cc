// Trains a small attention model, looks at its attention patterns, and finds the head that matters
// by activation patching.

#include <iostream>

#include <torch/optim/adam.h>

#include "absl/strings/str_format.h"
#include "examples/attention_model.h"
#include "torchtap/hooks/hooks.h"

namespace {

namespace tt = torchtap;
using examples::kHeads;
using examples::kTokens;
using torch::Tensor;

constexpr int64_t kLength = 6;

struct Task {
  explicit Task(int64_t size)
      : place(torch::randint(kLength - 1, {size, 1})),
        answer(torch::randint(kTokens, {size})),
        plain(torch::randint(kTokens, {size, kLength})) {}
  Tensor marking(const Tensor& token) const {
    return plain.scatter(1, place, token.unsqueeze(1) + kTokens);
  }

  Tensor place, answer, plain;
};

// Halfway, all heads but the one that is read most are pruned.
void train(examples::Finder& net) {
  torch::optim::Adam optimizer(net->parameters(), 1e-2);
  const Tensor reads = net->read_out->weight.detach().view({kTokens, kHeads, -1});
  Tensor kept = torch::ones({kHeads, 1});
  for (int step = 0; step < 400; ++step) {
    const Task task(64);
    optimizer.zero_grad();
    torch::cross_entropy_loss(net(task.marking(task.answer)), task.answer).backward();
    optimizer.step();
    if (step == 200)
      kept = torch::one_hot(reads.square().sum(torch::IntArrayRef{0, 2}).argmax(), kHeads)
                 .unsqueeze(1);
    reads.mul_(kept);
  }
}

}  // namespace

int main() {
  torch::manual_seed(0);
  examples::Finder net;
  train(net);

  const torch::NoGradGuard no_grad;
  const Task task(512);
  const Tensor clean = task.marking(task.answer);
  const Tensor corrupted = task.marking((task.answer + 1) % kTokens);
  const auto accuracy = [&](const Tensor& tokens) {
    return 100 * net(tokens).argmax(1).eq(task.answer).mean(torch::kFloat).item<double>();
  };

  // The first matmul is that of the Linear inside, and the second gives the scores.
  tt::ActivationCache cache;
  tt::HookHandle capturing =
      tt::capture(tt::select(*net, "attention::softmax, attention::matmul[2]"), cache);
  const double clean_accuracy = accuracy(clean);
  capturing.remove();
  std::cout << absl::StreamFormat("clean %.0f%%, corrupted %.0f%%\n", clean_accuracy,
                                  accuracy(corrupted));

  const Tensor from_last = cache.at("attention::softmax").select(2, -1);
  const Tensor clean_heads = cache.at("attention::matmul[2]");
  for (int64_t head = 0; head < kHeads; ++head) {
    // The corrupted run, but with this head's output from the clean one.
    const auto patching =
        tt::register_operator_hook(*net->attention, "matmul[2]", [&](tt::Call& call) {
          call.set_output(0, call.output(0).select_scatter(clean_heads.select(1, head), 1, head));
        });
    const auto on_mark = from_last.select(1, head).gather(1, task.place).mean().item<double>();
    std::cout << absl::StreamFormat("head %d: attention on the mark %.2f, patched %.0f%%\n", head,
                                    on_mark, accuracy(corrupted));
  }
}
