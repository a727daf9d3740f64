// Sound ways to train that may look wrong.

#ifndef TORCHTAP_TESTS_DIAGNOSIS_HEALTHY_LOOPS_H_
#define TORCHTAP_TESTS_DIAGNOSIS_HEALTHY_LOOPS_H_

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/utils/clip_grad.h>

#include "torchtap/tests/diagnosis/zoo.h"

namespace torchtap::zoo {

inline void pretrain(P& p, double rate_afterwards) {
  p.optimizer = p.make_optimizer(p.parameters());
  for (int i = 0; i < 600; ++i) p.step_on(p.data(), nullptr);
  p.optimizer = p.make_optimizer(p.parameters());
  p.set_rate(rate_afterwards);
}

// The program's model is the generator.
inline void play_against_a_critic(P& p, int generator_every, bool is_given) {
  if (p.optimizer_name == "sgd") p.rate = 0.03;
  const nn::Linear critic(4, 1);
  if (is_given) {
    p.optimizer = p.make_optimizer(p.parameters());
    p.register_module("critic", critic);
    p.second = p.make_optimizer(critic->parameters());
  }
  const std::shared_ptr<torch::optim::Optimizer> own = p.make_optimizer(critic->parameters());
  p.activation = [](In x) { return torch::leaky_relu(x); };
  p.loss_of = [&p, critic = critic.ptr(), own](In fake, In) {
    if (p.is_training()) {
      torch::optim::Optimizer& optimizer = p.second ? *p.second : *own;
      optimizer.zero_grad();
      (torch::softplus(critic->forward(fake.detach())) +
       torch::softplus(-critic->forward(torch::randn_like(fake) + 1)))
          .mean()
          .backward();
      optimizer.step();
    }
    return torch::softplus(-critic->forward(fake)).mean();
  };
  p.update = [&p, generator_every, update = p.update](In loss) {
    if (p.step % generator_every == 0) update(loss);
  };
}

// clang-format off
// NOLINTNEXTLINE(readability-function-size): it is a table, of short functions.
inline std::vector<Case> healthy_loops() {
  const auto freeze = [](nn::Module& module) { for (Tensor& each : module.parameters()) each.requires_grad_(false); };
  const auto warm_up = [](P& p) { p.update = [&, update = p.update](In loss) { p.set_rate(p.step / 2000.0); update(loss); }; };
  return {
    {"frozen layers", "", "", [=](P& p) { freeze(*p.named_children()["first"]); }},
    {"frozen by NoGradGuard", "", "", [](P& p) {
       p.optimizer = p.make_optimizer({p.hidden->weight, p.hidden->bias, p.head->weight, p.head->bias});
       p.first = [f = p.first](In x) { const torch::NoGradGuard no_grad; return f(x); }; }},
    {"frozen BatchNorm", "", "", [](P& p) {
       p.between = p.add("norm", nn::BatchNorm1d(32));
       (p.to_training = [&] { p.train(); p.named_children()["norm"]->eval(); })(); }},
    {"accumulation over 3", "", "", [](P& p) { accumulate(p, 3, true); }},
    {"accumulation over 32", "", "", [](P& p) { accumulate(p, 32, true); }},
    {"one backward for 4 batches", "", "", [](P& p) {
       p.update = [&, update = p.update](In loss) {
         p.kept.push_back(loss);
         if (p.kept.size() == 4) update(torch::stack(std::exchange(p.kept, {})).mean()); }; }},
    {"a long warm-up", "", "", warm_up},
    {"a head that starts at 0", "", "", [=](P& p) { p.head->weight.detach().zero_(); warm_up(p); }},
    {"a gate that starts at 0", "", "", [](P& p) {
       p.between = [f = p.add("branch", nn::Linear(32, 32)), gate = p.register_parameter("gate", torch::zeros(1))](In x) { return x + gate * f(x); };
       accumulate(p, 8, true); }},
    {"a sparse embedding", "", "", [](P& p) {
       if (p.optimizer_name != "sgd") p.optimizer = p.make_optimizer(p.parameters());
       const auto table = p.register_module("table", nn::Embedding(nn::EmbeddingOptions(5000, 32).sparse(true)));
       p.between = [=](In x) { return x + 0.1 * table->forward(torch::randint(5000, {x.size(0)})); };
       const auto own = std::make_shared<torch::optim::SGD>(table->parameters(), 0.1);
       if (p.optimizer) p.update = [own, update = p.update](In loss) { own->zero_grad(); update(loss); own->step(); }; }},
    {"a GAN", "", "", [](P& p) { play_against_a_critic(p, 1, true); }},
    {"a GAN with a critic outside the run", "", "", [](P& p) { play_against_a_critic(p, 5, false); }},
    {"a model that has converged", "", "", [](P& p) {
       p.optimizer = p.make_optimizer(p.parameters());
       for (int i = 0; i < 600; ++i) p.step_on(p.data(), nullptr);
       p.set_rate(0.01); }},
    {"ten steps on each batch", "", "", [](P& p) {
       p.rate = 0.3;
       p.data = [&, data = p.data, x = Tensor()]() mutable { return x = p.step % 10 == 0 ? data() : x; }; }},
    {"the first and the best loss kept", "", "", [](P& p) {
       p.update = [&, update = p.update](In loss) {
         update(loss);
         p.kept.resize(2, loss);
         if (loss.lt(p.kept[1]).item<bool>()) p.kept[1] = loss; }; }},
    {"a rate 5 times higher", "", "", [](P& p) { p.rate = 5; }},
    {"a rate 30 times lower", "", "", [](P& p) { p.rate = 1.0 / 30; }},
    {"a low-rank adapter", "", "", [](P& p) {
       pretrain(p, 1);
       for (Tensor& each : p.parameters()) each.requires_grad_(false).mutable_grad().reset();
       const nn::Linear up(nn::LinearOptions(4, 32).bias(false));
       up->weight.detach().zero_();
       p.teacher = p.teacher + torch::randn_like(p.teacher);
       p.between = [a = p.add("down", nn::Linear(32, 4)), b = p.add("up", up)](In x) { return x + b(a(x)); };
       p.optimizer = p.make_optimizer(p.parameters());
       p.set_rate(0.3); }},
    {"pruned weights", "", "", [](P& p) {
       p.update = [&, update = p.update, mask = torch::rand({32, 32}).gt(0.8)](In loss) { update(loss); p.hidden->weight.detach().mul_(mask); }; }},
    {"fine-tuning on one example at a time", "", "", [](P& p) { pretrain(p, 0.01); p.data = [] { return torch::randn({1, 4, 8}); }; }},
    {"a target that follows the weights", "", "", [](P& p) {
       p.optimizer = p.make_optimizer(p.parameters());
       const auto target = p.register_module("target", nn::Linear(32, 32));
       p.between = [&, target](In x) { p.kept = {torch::mse_loss(p.hidden(x), target->forward(x).detach())}; return x; };
       p.loss_of = [&, loss = p.loss_of](In y, In t) { return loss(y, t) + 0.1 * p.kept[0]; };
       p.update = [&, target, update = p.update](In loss) { update(loss); target->weight.detach().lerp_(p.hidden->weight.detach(), 0.01); }; }},
    {"two passes for each step", "", "", [](P& p) {
       p.update = [&](In loss) {
         p.optimizer->zero_grad();
         loss.backward();
         p.kept = {p.head->weight.grad() * 0.05};
         p.head->weight.detach().add_(p.kept[0]);
         const Tensor x = p.data();
         p.optimizer->zero_grad();
         p.loss_of(p.forward(x), p.labels(x)).backward();
         p.head->weight.detach().sub_(p.kept[0]);
         p.optimizer->step(); }; }},
    {"gradients that are zeroed in place and clipped", "", "", [](P& p) {
       p.update = [&](In loss) {
         loss.backward();
         nn::utils::clip_grad_norm_(p.parameters(), 0.25);
         p.optimizer->step();
         p.optimizer->zero_grad(/*set_to_none=*/false); }; }},
    {"a step by hand", "", "", [](P& p) {
       p.update = [&](In loss) {
         const std::vector<Tensor> all = p.parameters();
         const std::vector<Tensor> gradients = torch::autograd::grad({loss}, all);
         for (size_t i = 0; i < all.size(); ++i) all[i].detach().sub_(gradients[i], 0.1); }; }},
    {"layers that are thawed later", "", "", [](P& p) {
       p.data = [&, data = p.data] {
         for (Tensor& each : p.named_children()["first"]->parameters()) each.requires_grad_(p.step >= 50);
         return data(); }; }},
    {"a decay to 0 along a cosine", "", "", [](P& p) {
       p.update = [&, update = p.update](In loss) { p.set_rate((1 + std::cos(std::min(p.step / 100.0, 1.0) * M_PI)) / 2); update(loss); }; }},
    {"a second optimizer that steps now and then", "", "", [](P& p) {
       p.optimizer = p.make_optimizer(p.parameters());
       p.between = p.add("norm", nn::BatchNorm1d(32));
       p.second = p.make_optimizer(p.named_children()["norm"]->parameters());
       p.update = [&, update = p.update](In loss) { p.second->zero_grad(); update(loss); if (p.step % 25 == 24) p.second->step(); }; }},
    {"a backbone at a thousandth of the rate", "", "", [](P& p) {
       p.optimizer = p.make_optimizer(p.head->parameters());
       p.rate = 1e-3;
       std::vector<Tensor> rest = p.parameters();
       rest.resize(rest.size() - 2);
       p.second = p.make_optimizer(rest);
       p.update = [&, update = p.update](In loss) { p.second->zero_grad(); update(loss); p.second->step(); }; }},
    {"a loss scale by hand", "", "", [](P& p) {
       p.update = [&](In loss) {
         p.optimizer->zero_grad();
         (loss * 65536).backward();
         for (const Tensor& each : p.parameters()) each.grad().div_(65536);
         p.optimizer->step(); }; }},
    {"a rare class with its prior as the bias", "", "", [](P& p) {
       p.head->bias.detach().fill_(-6);
       p.labels = [&](In x) { return x.flatten(1).mm(p.teacher).gt(14).to(torch::kFloat); };
       p.loss_of = [](In y, In t) { return torch::binary_cross_entropy(y.sigmoid(), t, {}, at::Reduction::Sum); };
       if (p.optimizer_name == "sgd") p.rate = 0.03; }},
    {"an input that is trained through a frozen model", "", "", [](P& p) {
       p.between = p.add("norm", nn::BatchNorm1d(32));
       for (Tensor& each : p.parameters()) each.requires_grad_(false);
       p.eval();
       p.to_training = [] {};
       p.kept = {torch::zeros({4, 8}).requires_grad_()};
       p.prepare = [&](In x) { return x + p.kept[0]; };
       p.optimizer = p.make_optimizer(p.kept); }},
    {"weights of the loss in the optimizer alone", "", "", [](P& p) {
       std::vector<Tensor> all = p.parameters();
       p.loss_of = [loss = p.loss_of, s = all.emplace_back(torch::zeros({}).requires_grad_())](In y, In t) { return loss(y, t) / s.exp() + s; };
       p.optimizer = p.make_optimizer(all); }},
    {"no step for 100 batches", "", "", [](P& p) { p.update = [&, update = p.update](In loss) { if (p.step >= 100) update(loss); }; }},
    {"one image under changing noise", "", "", [](P& p) {
       p.data = [x = p.data()] { return x; };
       p.prepare = [&](In x) { return x + (p.kept = {torch::randn_like(x)})[0]; };
       p.loss_of = [&](In y, In) { return torch::mse_loss(y, p.kept[0].select(2, 0)); }; }},
    {"targets in the thousands", "", "", [](P& p) {
       p.labels = [&](In x) { return x.flatten(1).mm(p.teacher) * 100 + 3000; };
       p.loss_of = [](In y, In t) { return torch::l1_loss(y, t); };
       p.rate = 0.3; }},
    {"two losses, each with its own backward", "", "", [](P& p) {
       p.loss_of = [&, loss = p.loss_of](In y, In t) {
         if (p.is_training()) { p.optimizer->zero_grad(); (0.01 * y.square().mean()).backward({}, true); }
         return loss(y, t); };
       p.update = [&](In loss) { loss.backward(); p.optimizer->step(); }; }},
    {"zero_grad at the start of each group", "", "", [](P& p) {
       p.update = [&](In loss) { if (p.step % 2 == 0) p.optimizer->zero_grad(); loss.backward(); if (p.step % 2 == 1) p.optimizer->step(); }; }},
    {"accumulation and weights that are clamped", "", "", [](P& p) {
       accumulate(p, 4, true);
       p.update = [&, update = p.update](In loss) { update(loss); for (Tensor& each : p.parameters()) each.detach().clamp_(-1, 1); }; }},
    {"a cycle of rates", "", "", [](P& p) {
       p.update = [&, update = p.update](In loss) { p.set_rate(0.01 + std::abs((p.step + 30) % 60 - 30) / 10.0); update(loss); }; }},
    {"a new head on a model that has learned", "", "", [](P& p) {
       pretrain(p, 0.3);
       p.head->reset_parameters();
       p.teacher = p.teacher.roll(1, 1); }},
    {"ten batches, again and again", "", "", [](P& p) {
       p.rate = 0.1;
       p.data = [&, all = torch::randn({10, 64, 4, 8})] { return all[p.step % 10]; }; }},
  };
}
// clang-format on

}  // namespace torchtap::zoo

#endif  // TORCHTAP_TESTS_DIAGNOSIS_HEALTHY_LOOPS_H_
