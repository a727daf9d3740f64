// Ways to get the program wrong, and ordinary practice that may look wrong.

#ifndef TORCHTAP_TESTS_DIAGNOSIS_ZOO_H_
#define TORCHTAP_TESTS_DIAGNOSIS_ZOO_H_

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include <torch/csrc/autograd/autograd.h>

#include "torchtap/tests/diagnosis/program.h"

namespace torchtap::zoo {

struct Case {
  std::string name, kind;
  std::string place;  // An RE2 pattern for the finding's path.
  std::function<void(Program&)> change;
};

using P = Program;
using In = const Tensor&;

inline void regress(P& p) {
  p.labels = [&](In x) { return x.flatten(1).mm(p.teacher).select(1, 0) / 6; };
  p.last = [](In y) { return y.narrow(1, 0, 1); };
}

inline void accumulate(P& p, int batches, bool zeroes) {
  p.update = [&p, batches, zeroes](In loss) {
    (loss / batches).backward();
    if ((p.step + 1) % batches != 0) return;
    p.optimizer->step();
    if (zeroes) p.optimizer->zero_grad();
  };
}

inline void memorize(P& p, int64_t examples) {
  p.rate = 2;
  const Tensor all = torch::randn({examples, 4, 8});
  p.data = [=] { return all.index_select(0, torch::randperm(examples).narrow(0, 0, 16)); };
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
inline std::vector<Case> wiring_mistakes() {
  return {
    {"only the head's parameters", "not-in-optimizer", "first.*", [](P& p) { p.optimizer = p.make_optimizer(p.head->parameters()); }},
    {"head replaced afterwards", "not-in-optimizer", "head", [](P& p) {
       p.optimizer = p.make_optimizer(p.parameters());
       p.head = p.replace_module("head", nn::Linear(32, 4)); }},
    {"optimizer of another model", "not-in-optimizer", "first.*", [](P& p) {
       p.optimizer = p.make_optimizer(P(p.model, "sgd").parameters()); }},
    {"layer without register_module", "unregistered", "", [](P& p) { p.between = [l = nn::Linear(32, 32)](In x) mutable { return l(x); }; }},
    {"tensor without register_parameter", "unregistered", "", [](P& p) { p.between = [s = torch::ones(32).requires_grad_()](In x) { return x * s; }; }},
    {"layer built in forward", "unregistered", "", [](P& p) { p.between = [](In x) { return x + nn::Linear(32, 32)(x); }; }},
    {"detach between layers", "no-gradient", "first.*", [](P& p) { p.between = [](In x) { return x.detach(); }; }},
    {"data() between layers", "no-gradient", "hidden", [](P& p) { p.activation = [](In x) { return x.data().relu(); }; }},
    {"a threshold", "no-gradient", "hidden", [](P& p) { p.activation = [](In x) { return x.gt(0).to(torch::kFloat); }; }},
    {"a part under NoGradGuard", "no-gradient", "first.*", [](P& p) {
       p.first = [f = p.first](In x) { const torch::NoGradGuard no_grad; return f(x); }; }},
    {"sign", "no-gradient", "hidden", [](P& p) { p.activation = [](In x) { return x.sign(); }; }},
    {"no backward", "no-gradient", "head", [](P& p) { p.update = [&](In) { p.optimizer->step(); }; }},
    {"no step", "not-updated", "first.*", [](P& p) { p.update = [&](In loss) { p.optimizer->zero_grad(); loss.backward(); }; }},
    {"zero_grad before step", "not-updated", "first.*", [](P& p) {
       p.update = [&](In loss) { loss.backward(); p.optimizer->zero_grad(); p.optimizer->step(); }; }},
    {"a rate of 0", "not-updated", "first.*", [](P& p) { p.rate = 0; }},
    {"second optimizer never steps", "not-updated", "norm", [](P& p) {
       p.optimizer = p.make_optimizer(p.parameters());
       p.between = p.add("norm", nn::BatchNorm1d(32));
       p.second = p.make_optimizer(p.named_children()["norm"]->parameters()); }},
    {"no zero_grad", "not-zeroed", "first.*", [](P& p) { accumulate(p, 1, false); }},
    {"no zero_grad in accumulation", "not-zeroed", "first.*", [](P& p) { accumulate(p, 4, false); }},
    {"zero_grad of a part", "not-zeroed", "first.*", [](P& p) {
       p.update = [&](In loss) { p.head->zero_grad(); loss.backward(); p.optimizer->step(); }; }},
    {"a sum of losses", "graph-kept", "", [](P& p) {
       p.kept = {torch::zeros({})};
       p.update = [&, update = p.update](In loss) { update(loss); p.kept[0] += loss; }; }},
    {"a list of losses in each epoch", "graph-kept", "", [](P& p) {
       p.update = [&, update = p.update](In loss) { update(loss); p.kept.resize(p.step % 6); p.kept.push_back(loss); }; }},
    {"a list of outputs", "graph-kept", "", [](P& p) { p.last = [&](In y) { return p.kept.emplace_back(y); }; }},
  };
}

inline std::vector<Case> number_mistakes() {
  const auto squash = [](In y) { return y.softmax(1); };
  return {
    {"a rate 300 times too high", "rate-too-high", "", [](P& p) { p.rate = 300; }},
    {"a rate 3000 times too high", "rate-too-high", "", [](P& p) { p.rate = 3000; }},
    {"too high a rate in regression", "rate-too-high", "", [](P& p) {
       regress(p); p.rate = 300; p.loss_of = [](In y, In t) { return torch::mse_loss(y.squeeze(1), t); }; }},
    {"a rate 10,000 times too low", "rate-too-low", "", [](P& p) { p.rate = 1e-4; }},
    {"a rate lost in rounding", "rate-too-low", "", [](P& p) { p.rate = 1e-9; }},
    {"a decay at each batch", "rate-too-low", "", [](P& p) {
       p.update = [&, update = p.update](In loss) { p.set_rate(0.003 * std::pow(0.5, p.step)); update(loss); }; }},
    {"dropout in validation", "wrong-mode", "drop", [](P& p) { p.between = p.add("drop", nn::Dropout(0.1)); p.to_validation = [] {}; }},
    {"batch statistics in validation", "wrong-mode", "norm", [](P& p) { p.between = p.add("norm", nn::BatchNorm1d(32)); p.to_validation = [] {}; }},
    {"dropout as a function", "wrong-mode", "::dropout", [](P& p) { p.between = [](In x) { return nn::functional::dropout(x); }; }},
    {"no train() after validation", "wrong-mode", "norm", [](P& p) { p.between = p.add("norm", nn::BatchNorm1d(32)); p.to_training = [] {}; }},
    {"softmax before cross entropy", "loss-mismatch", "::softmax", [=](P& p) { p.last = squash; }},
    {"softmax by hand", "loss-mismatch", "::div", [](P& p) { p.last = [](In y) { return y.exp() / y.exp().sum(1, true); }; }},
    {"logits for nll_loss", "loss-mismatch", "head", [](P& p) { p.steps = 12; p.rate = 0.1; p.loss_of = [](In y, In t) { return torch::nll_loss(y, t); }; }},
    {"log_softmax over the batch", "loss-mismatch", "::log_softmax", [](P& p) { p.loss_of = [](In y, In t) { return torch::nll_loss(y.log_softmax(0), t); }; }},
    {"sigmoid before a loss on logits", "loss-mismatch", "sigmoid", [](P& p) {
       p.last = p.add("sigmoid", nn::Sigmoid());
       p.loss_of = [](In y, In t) { return torch::binary_cross_entropy_with_logits(y.select(1, 0), t.eq(0).to(torch::kFloat)); }; }},
    {"probabilities for kl_div", "loss-mismatch", "::softmax", [=](P& p) {
       p.last = squash; p.loss_of = [](In y, In t) { return torch::kl_div(y, torch::one_hot(t, 4).to(torch::kFloat)); }; }},
    {"broadcast in mse_loss", "loss-mismatch", "head", [](P& p) { regress(p); p.loss_of = [](In y, In t) { return torch::mse_loss(y, t); }; }},
    {"broadcast by hand", "loss-mismatch", "head", [](P& p) { regress(p); p.loss_of = [](In y, In t) { return (t - y).abs().mean(); }; }},
    {"pixels up to 255", "input-scale", "first.*", [](P& p) { p.prepare = [](In x) { return x * 60 + 128; }; }},
    {"divided twice", "input-scale", "first.*", [](P& p) { p.prepare = [](In x) { return (x * 60 + 128) / 255 / 255; }; }},
    {"one huge feature", "input-scale", "first.*", [](P& p) { p.prepare = [](In x) { return x * torch::eye(8)[0].mul(5e4).add(1); }; }},
    {"one batch", "same-batch", "first.*", [](P& p) { p.data = [x = p.data()] { return x; }; }},
    {"a seed in the loop", "same-batch", "first.*", [](P& p) { p.data = [data = p.data] { torch::manual_seed(1); return data(); }; }},
    {"an index that sticks", "same-batch", "first.*", [](P& p) {
       p.data = [&, all = torch::randn({10, 32, 4, 8})] { return all[std::min(p.step, 9)]; }; }},
    {"24 examples", "overfitting", "", [](P& p) { memorize(p, 24); }},
    {"48 examples", "overfitting", "", [](P& p) { memorize(p, 48); }},
    {"labels that are noise", "overfitting", "", [](P& p) {
       memorize(p, 40); p.labels = [](In x) { return x.flatten(1).select(1, 0).abs().mul(1e4).to(torch::kLong) % 4; }; }},
    {"a negative bias", "dead", "::relu", [](P& p) { p.hidden->bias.detach().fill_(-10); }},
    {"a negative bias in 20 channels", "dead", "::relu", [](P& p) { p.hidden->bias.detach().narrow(0, 0, 20).fill_(-10); }},
    {"a ReLU dead in one call", "dead", "act", [](P& p) {
       p.activation = p.add("act", nn::ReLU());
       p.between = [&](In x) { return x + p.activation(x - 20); }; }},
    {"large weights before tanh", "saturated", "::tanh", [](P& p) { p.hidden->weight.detach().mul_(300); p.activation = [](In x) { return x.tanh(); }; }},
  };
}

inline std::vector<Case> healthy_programs() {
  const auto freeze = [](nn::Module& module) { for (Tensor& each : module.parameters()) each.requires_grad_(false); };
  const auto warm_up = [](P& p) { p.update = [&, update = p.update](In loss) { p.set_rate(p.step / 2000.0); update(loss); }; };
  return {
    {"plain", "", "", [](P&) {}},
    {"dropout and BatchNorm", "", "", [](P& p) {
       p.between = [n = p.add("norm", nn::BatchNorm1d(32)), d = p.add("drop", nn::Dropout(0.3))](In x) { return d(n(x)); }; }},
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
    {"unused heads", "", "", [](P& p) {
       p.add("never", nn::Linear(32, 2));
       p.between = [f = p.add("ignored", nn::Linear(32, 2)), g = p.add("off", nn::Linear(32, 1))](In x) { f(x); return x + g(x) * 0; }; }},
    {"a detached target", "", "", [](P& p) {
       p.last = [&, target = p.add("target", nn::Linear(4, 4))](In y) { p.kept = {target(y).detach()}; return y; };
       p.loss_of = [&, loss = p.loss_of](In y, In t) { return loss(y, t) + 0.01 * torch::mse_loss(y, p.kept[0]); }; }},
    {"a straight-through estimator", "", "", [](P& p) { p.activation = [](In x) { return x + (x.mul(4).round() / 4 - x).detach(); }; }},
    {"a gradient penalty", "", "", [](P& p) {
       p.prepare = [&](In x) { p.kept = {x.clone().requires_grad_()}; return p.kept[0]; };
       p.loss_of = [&, loss = p.loss_of](In y, In t) {
         if (!y.requires_grad() || p.model == "lstm") return loss(y, t);
         return loss(y, t) + 0.01 * torch::autograd::grad({y.sum()}, p.kept, {}, true, true)[0].square().mean(); }; }},
    {"a GAN", "", "", [](P& p) { play_against_a_critic(p, 1, true); }},
    {"a GAN with a critic outside the run", "", "", [](P& p) { play_against_a_critic(p, 5, false); }},
    {"a model that has converged", "", "", [](P& p) {
       p.optimizer = p.make_optimizer(p.parameters());
       for (int i = 0; i < 600; ++i) p.step_on(p.data(), nullptr);
       p.set_rate(0.01); }},
    {"labels that cannot be learned", "", "", [](P& p) { p.labels = [](In x) { return torch::randint(4, {x.size(0)}); }; }},
    {"log_softmax and a focal loss", "", "", [](P& p) {
       p.loss_of = [](In y, In t) { return torch::nll_loss((1 - y.softmax(1)).square() * y.log_softmax(1), t); }; }},
    {"a hinge and a loss on pairs", "", "", [](P& p) {
       regress(p);
       p.loss_of = [](In y, In t) { return ((y.squeeze(1) - t).abs() - 1).relu().mean() + (y - y.t() - t.unsqueeze(1) + t).square().mean(); }; }},
    {"ten steps on each batch", "", "", [](P& p) {
       p.rate = 0.3;
       p.data = [&, data = p.data, x = Tensor()]() mutable { return x = p.step % 10 == 0 ? data() : x; }; }},
    {"the first and the best loss kept", "", "", [](P& p) {
       p.update = [&, update = p.update](In loss) {
         update(loss);
         p.kept.resize(2, loss);
         if (loss.lt(p.kept[1]).item<bool>()) p.kept[1] = loss; }; }},
    {"a deep stack on small inputs", "", "", [](P& p) {
       p.prepare = [](In x) { return x.sigmoid(); };
       for (const char* name : {"a", "b", "c"})
         p.between = [before = p.between, f = p.add(name, nn::Linear(32, 32))](In x) { return f(before(x)).relu(); }; }},
    {"a rate 5 times higher", "", "", [](P& p) { p.rate = 5; }},
    {"a rate 30 times lower", "", "", [](P& p) { p.rate = 1.0 / 30; }},
  };
}
// clang-format on

}  // namespace torchtap::zoo

#endif  // TORCHTAP_TESTS_DIAGNOSIS_ZOO_H_
