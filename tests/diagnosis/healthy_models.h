// Sound models that may look wrong.

#ifndef TORCHTAP_TESTS_DIAGNOSIS_HEALTHY_MODELS_H_
#define TORCHTAP_TESTS_DIAGNOSIS_HEALTHY_MODELS_H_

#include <string>
#include <vector>

#include <torch/nn/modules/normalization.h>

#include "torchtap/tests/diagnosis/zoo.h"

namespace torchtap::zoo {

// clang-format off
// NOLINTNEXTLINE(readability-function-size): it is a table, of short functions.
inline std::vector<Case> healthy_models() {
  return {
    {"plain", "", "", [](P&) {}},
    {"dropout and BatchNorm", "", "", [](P& p) {
       p.between = [n = p.add("norm", nn::BatchNorm1d(32)), d = p.add("drop", nn::Dropout(0.3))](In x) { return d(n(x)); }; }},
    {"unused heads", "", "", [](P& p) {
       p.add("never", nn::Linear(32, 2));
       p.between = [f = p.add("ignored", nn::Linear(32, 2)), g = p.add("off", nn::Linear(32, 1))](In x) { f(x); return x + g(x) * 0; }; }},
    {"a straight-through estimator", "", "", [](P& p) { p.activation = [](In x) { return x + (x.mul(4).round() / 4 - x).detach(); }; }},
    {"a deep stack on small inputs", "", "", [](P& p) {
       p.prepare = [](In x) { return x.sigmoid(); };
       for (const char* name : {"a", "b", "c"})
         p.between = [before = p.between, f = p.add(name, nn::Linear(32, 32))](In x) { return f(before(x)).relu(); }; }},
    {"a layer scale of 1e-6", "", "", [](P& p) {
       p.between = [f = p.add("branch", nn::Linear(32, 32)), scale = p.register_parameter("scale", torch::full({32}, 1e-6))](In x) { return x + scale * f(x); }; }},
    {"experts, one for each example", "", "", [](P& p) {
       std::vector<Function> experts;
       for (const char* name : {"a", "b", "c", "d", "e", "f"}) experts.push_back(p.add(name, nn::Linear(32, 32)));
       p.between = [=, gate = p.add("gate", nn::Linear(32, 6))](In x) {
         const auto [weight, chosen] = gate(x).softmax(1).max(1);
         Tensor y = x;
         for (int i = 0; i < 6; ++i) {
           const Tensor rows = chosen.eq(i).nonzero().squeeze(1);
           if (rows.numel() > 0) y = y.index_add(0, rows, experts[i](x.index_select(0, rows)) * weight.index_select(0, rows).unsqueeze(1));
         }
         return y; }; }},
    {"a block that is dropped at random", "", "", [](P& p) {
       p.between = [&, f = p.add("branch", nn::Linear(32, 32))](In x) { return p.is_training() && torch::rand({}).item<float>() < 0.7 ? x : x + f(x); }; }},
    {"time steps up to 1,000", "", "", [](P& p) {
       p.between = [f = p.add("time", nn::Linear(8, 32))](In x) {
         const Tensor angles = torch::randint(1000, {x.size(0), 1}, torch::kFloat).mm(torch::logspace(0, -3, 4).unsqueeze(0));
         return x + f(torch::cat({angles.sin(), angles.cos()}, 1)); }; }},
    {"a learned temperature", "", "", [](P& p) {
       p.last = [t = p.register_parameter("t", torch::full({}, 1.0))](In y) { return y / y.norm(2, 1, true) * t.exp(); }; }},
    {"a mask of attention", "", "", [](P& p) {
       p.between = [f = p.add("query", nn::Linear(8, 8))](In x) {
         const Tensor v = x.reshape({-1, 4, 8});
         const Tensor scores = f(v).matmul(v.mT()).masked_fill(torch::ones({4, 4}).triu(1).gt(0), -INFINITY);
         return x + scores.softmax(-1).matmul(v).flatten(1); }; }},
    {"pixels that meet a BatchNorm first", "", "", [](P& p) {
       p.prepare = [norm = p.add("norm", nn::BatchNorm1d(4))](In x) { return norm(x * 60 + 128); }; }},
    {"a constant that is learned as the input", "", "", [](P& p) {
       p.between = [f = p.add("style", nn::Linear(8, 32)), c = p.register_parameter("constant", torch::randn({1, 8}))](In x) { return x + f(c); }; }},
    {"adversarial examples", "", "", [](P& p) {
       p.prepare = [&](In x) {
         if (!p.is_training()) return x;
         const Tensor change = torch::zeros_like(x).requires_grad_();
         p.loss_of(p.forward(x + change), p.labels(x)).backward();
         return x + 0.01 * change.grad().sign(); }; }},
    {"a state that is carried on without its history", "", "", [](P& p) {
       p.kept = {torch::zeros({1, 32})};
       p.between = [&, f = p.add("state", nn::Linear(32, 32))](In x) {
         const Tensor y = x + f(p.kept[0]).tanh();
         p.kept[0] = y.mean(0, true).detach();
         return y; }; }},
    {"tasks in turn", "", "", [](P& p) {
       p.last = [&, a = p.add("a", nn::Linear(4, 4)), b = p.add("b", nn::Linear(4, 4))](In y) { return y + (p.step / 70 % 2 == 0 ? a(y) : b(y)); }; }},
    {"counts of words", "", "", [](P& p) { p.prepare = [](In x) { return (x - 1).relu().mul(8).round(); }; }},
    {"hard choices with a soft gradient", "", "", [](P& p) {
       p.activation = [](In x) { return x + nn::functional::gumbel_softmax(x.view({-1, 4, 8}), nn::functional::GumbelSoftmaxFuncOptions().hard(true)).flatten(1); }; }},
    {"a high rate behind a normalization", "", "", [](P& p) {
       p.rate = 8;
       p.between = p.add("a", nn::BatchNorm1d(32));
       p.activation = [n = p.add("b", nn::BatchNorm1d(32))](In x) { return n(x).relu(); }; }},
    {"residual blocks on pictures", "", "", [](P& p) {
       p.rate = 0.3;
       Function net = p.add("stem", nn::Conv2d(nn::Conv2dOptions(1, 8, 3).padding(1)));
       for (const std::string name : {"a", "b", "c"}) {
         net = [net, conv = p.add(name, nn::Conv2d(nn::Conv2dOptions(8, 8, 3).padding(1))), norm = p.add(name + "_norm", nn::BatchNorm2d(8))](In x) {
           const Tensor y = net(x);
           return (y + norm(conv(y))).relu_(); };
       }
       p.between = [=](In x) { return torch::max_pool2d(net(x.sigmoid().reshape({-1, 1, 4, 8})), {2, 4}).flatten(1); }; }},
    {"tokens with tied embeddings", "", "", [](P& p) {
       const auto table = p.register_module("table", nn::Embedding(nn::EmbeddingOptions(50, 8).padding_idx(0)));
       const auto place = p.register_module("place", nn::Embedding(4, 8));
       p.data = [] { return (torch::randint(50, {32, 1}) + torch::arange(4)) % 50; };
       p.held_out = p.data();
       p.prepare = [=](In x) { return place->forward(torch::arange(4)) + table->forward(x); };
       p.labels = [](In x) { return (x.select(1, 3) + 1) % 50; };
       p.last = [table, up = p.add("up", nn::Linear(4, 8))](In y) { return up(y).mm(table->weight.t()); }; }},
    {"a recurrent cell in a loop", "", "", [](P& p) {
       p.between = [in = p.add("in", nn::Linear(1, 32)), again = p.add("again", nn::Linear(32, 32))](In x) {
         Tensor state = torch::zeros_like(x);
         for (const Tensor& each : x.split(1, 1)) state = (in(each) + again(state)).tanh();
         return x + state; }; }},
    {"a recurrent layer of ReLUs in a loop", "", "", [](P& p) {
       p.between = [in = p.add("in", nn::Linear(2, 32)), again = p.add("again", nn::Linear(32, 32))](In x) {
         Tensor state = torch::zeros_like(x);
         for (const Tensor& each : x.split(2, 1)) state = (in(each) + again(state)).relu();
         return state; }; }},
    {"a gate for each channel", "", "", [](P& p) {
       p.between = [a = p.add("a", nn::Linear(32, 8)), b = p.add("b", nn::Linear(8, 32))](In x) { return x * b(a(x).relu()).sigmoid(); }; }},
    {"a last norm that starts at 0", "", "", [](P& p) {
       const nn::BatchNorm1d norm(32);
       norm->weight.detach().zero_();
       p.between = [a = p.add("a", nn::Linear(32, 32)), b = p.add("b", nn::Linear(32, 32)), n = p.add("norm", norm)](In x) { return x + n(b(a(x).relu())); }; }},
    {"small first weights everywhere", "", "", [](P& p) {
       p.between = p.add("norm", nn::LayerNorm(nn::LayerNormOptions({32})));
       for (Tensor& each : p.parameters()) { if (each.dim() > 1) each.detach().normal_(0, 0.02); } }},
    {"attention with small first weights", "", "", [](P& p) {
       std::vector<Function> f;
       for (const char* name : {"query", "key", "value", "out"}) {
         const nn::Linear layer(8, 8);
         layer->weight.detach().normal_(0, 0.02);
         layer->bias.detach().zero_();
         f.push_back(p.add(name, layer));
       }
       p.between = [=](In x) { const Tensor v = x.reshape({-1, 4, 8}); return x + f[3](f[0](v).matmul(f[1](v).mT()).softmax(-1).matmul(f[2](v))).flatten(1); }; }},
    {"attention by the fused operator", "", "", [](P& p) {
       p.between = [&, f = p.add("query", nn::Linear(8, 8))](In x) {
         const Tensor v = x.reshape({-1, 1, 4, 8});
         return x + torch::scaled_dot_product_attention(f(v), v, v, {}, p.is_training() ? 0.1 : 0).flatten(1); }; }},
    {"a graph and its normalized edges", "", "", [](P& p) {
       p.between = [edges = torch::eye(4).add(torch::rand({4, 4}).gt(0.5)).div(3)](In x) { return edges.matmul(x.reshape({-1, 4, 8})).flatten(1); }; }},
    {"fixed queries beside changing data", "", "", [](P& p) {
       p.prepare = [f = p.add("queries", nn::Linear(2, 8)), grid = torch::rand({4, 2})](In x) { return f(grid) + x; }; }},
    {"a fixed random projection", "", "", [](P& p) { p.prepare = [w = p.register_buffer("w", torch::randn({8, 8}) * 10)](In x) { return x + (x * 100).matmul(w).sin() / 10; }; }},
    {"cross entropy of log-probabilities", "", "", [](P& p) { p.last = [](In y) { return y.log_softmax(1); }; }},
    {"a queue of old features", "", "", [](P& p) {
       p.activation = [&](In x) { p.kept.resize(8); p.kept[p.step % 8] = x.detach(); return x.relu(); }; }},
    {"a curriculum that gets harder", "", "", [](P& p) { p.prepare = [&](In x) { return x + torch::randn_like(x) * (p.is_training() ? p.step / 50.0 : 0); }; }},
  };
}
// clang-format on

}  // namespace torchtap::zoo

#endif  // TORCHTAP_TESTS_DIAGNOSIS_HEALTHY_MODELS_H_
