#include "torchtap/benchmarks/workloads.h"

#include <thread>

#include <torch/nn/modules.h>
#include <torch/optim/sgd.h>

namespace benchmarks {
namespace {

namespace nn = torch::nn;

nn::Conv2d conv(int64_t in, int64_t out, int64_t size, int64_t stride = 1) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2).bias(false));
}

struct BasicBlock : nn::Module {
  BasicBlock(int64_t in, int64_t out, int64_t stride)
      : body(register_module(
            "body", nn::Sequential(conv(in, out, 3, stride), nn::BatchNorm2d(out), nn::ReLU(),
                                   conv(out, out, 3), nn::BatchNorm2d(out)))),
        relu(register_module("relu", nn::ReLU())) {
    if (stride != 1)
      down =
          register_module("down", nn::Sequential(conv(in, out, 1, stride), nn::BatchNorm2d(out)));
  }
  torch::Tensor forward(const torch::Tensor& x) {
    return relu(body->forward(x) + (down ? down->forward(x) : x));
  }

  nn::Sequential body;
  nn::ReLU relu;
  nn::Sequential down = nullptr;
};

nn::Sequential resnet18() {
  nn::Sequential model(conv(3, 64, 7, 2), nn::BatchNorm2d(64), nn::ReLU(),
                       nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).padding(1)));
  int64_t in = 64;
  for (const int64_t out : {64, 64, 128, 128, 256, 256, 512, 512}) {
    model->push_back(std::make_shared<BasicBlock>(in, out, in == out ? 1 : 2));
    in = out;
  }
  model->extend(*nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(512, 10)));
  return model;
}

}  // namespace

Workload::Workload(const std::string& name) {
  torch::manual_seed(0);
  if (name == "mlp") {
    for (int i = 0; i < 8; ++i) model->extend(*nn::Sequential(nn::Linear(128, 128), nn::ReLU()));
    input = torch::randn({64, 128});
  } else if (name == "cnn") {
    model = nn::Sequential(conv(1, 16, 3), nn::BatchNorm2d(16), nn::ReLU(), nn::MaxPool2d(2),
                           conv(16, 32, 3), nn::BatchNorm2d(32), nn::ReLU(), nn::MaxPool2d(2),
                           nn::Flatten(), nn::Linear(32 * 7 * 7, 10));
    input = torch::randn({64, 1, 28, 28});
  } else if (name == "resnet18") {
    model = resnet18();
    input = torch::randn({8, 3, 64, 64});
  } else if (name == "transformer") {
    for (int i = 0; i < 4; ++i) {
      model->push_back(nn::TransformerEncoderLayer(
          nn::TransformerEncoderLayerOptions(128, 4).dim_feedforward(512).dropout(0)));
    }
    input = torch::randn({32, 16, 128});
  } else {
    input = torch::randn({1, 4});
  }
}

Work Workload::training_step() {
  optimizer = std::make_shared<torch::optim::SGD>(model->parameters(), 1e-5);
  return [model = model, input = input, optimizer = optimizer]() mutable {
    optimizer->zero_grad();
    (model->forward(input) - 1).square().mean().backward();
    optimizer->step();
  };
}

Work Workload::inference() {
  return repeated(50, [model = model, input = input]() mutable {
    const torch::NoGradGuard no_grad;
    model->forward(input);
  });
}

double speedup_on_two_threads(benchmark::State& state, const Work& work) {
  const auto on_threads = [&](int count) -> Work {
    return [&, count] {
      std::vector<std::jthread> threads(count);
      for (std::jthread& thread : threads) {
        thread = std::jthread([&] {
          at::init_num_threads();
          work();
        });
      }
    };
  };
  const std::vector<Samples> times = in_turns(state, {on_threads(1), on_threads(2)});
  return 2 * median(times[0]) / median(times[1]);
}

Workload small_linears(int64_t count) {
  Workload workload("");
  for (int64_t i = 0; i < count; ++i) workload.model->push_back(nn::Linear(4, 4));
  return workload;
}

Work calls_of(const std::shared_ptr<nn::Module>& identity) {
  return repeated(kCallsPerTurn, [layer = std::static_pointer_cast<nn::IdentityImpl>(identity),
                                  x = torch::ones({1})] { layer->forward(x); });
}

Work round_trips(Workload workload, int count) {
  workload.input.requires_grad_();
  return repeated(count, [workload, gradient = torch::ones_like(workload.input)]() mutable {
    workload.model->forward(workload.input).backward(gradient);
  });
}

}  // namespace benchmarks
