// A small residual network for 28 x 28 images, in plain LibTorch.

#ifndef EXAMPLES_SMALL_RESNET_H_
#define EXAMPLES_SMALL_RESNET_H_

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/pooling.h>

namespace examples {

namespace nn = torch::nn;

inline nn::Conv2d conv3x3(int64_t in, int64_t out, int64_t stride = 1) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, 3).stride(stride).padding(1).bias(false));
}

inline nn::ReLU in_place_relu() { return nn::ReLU(nn::ReLUOptions(true)); }

struct BlockImpl : nn::Module {
  BlockImpl(int64_t in, int64_t out, int64_t stride)
      : conv1(register_module("conv1", conv3x3(in, out, stride))),
        bn1(register_module("bn1", nn::BatchNorm2d(out))),
        relu1(register_module("relu1", in_place_relu())),
        conv2(register_module("conv2", conv3x3(out, out))),
        bn2(register_module("bn2", nn::BatchNorm2d(out))) {
    if (in != out || stride != 1) {
      shortcut =
          register_module("shortcut", nn::Conv2d(nn::Conv2dOptions(in, out, 1).stride(stride)));
    }
    relu2 = register_module("relu2", in_place_relu());
  }

  torch::Tensor forward(const torch::Tensor& x) {
    torch::Tensor out = bn2(conv2(relu1(bn1(conv1(x)))));
    out += shortcut ? shortcut(x) : x;
    return relu2(out);
  }

  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::ReLU relu1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  nn::Conv2d shortcut = nullptr;
  nn::ReLU relu2 = nullptr;
};
TORCH_MODULE(Block);

struct SmallResNetImpl : nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    return fc(pool(block2(block1(stem->forward(x)))).flatten(1));
  }

  nn::Sequential stem = register_module(
      "stem", nn::Sequential(conv3x3(1, 16, 2), nn::BatchNorm2d(16), in_place_relu()));
  Block block1 = register_module("block1", Block(16, 16, 1));
  Block block2 = register_module("block2", Block(16, 32, 2));
  nn::AdaptiveAvgPool2d pool = register_module("pool", nn::AdaptiveAvgPool2d(3));
  nn::Linear fc = register_module("fc", nn::Linear(32 * 3 * 3, 10));
};
TORCH_MODULE(SmallResNet);

}  // namespace examples

#endif  // EXAMPLES_SMALL_RESNET_H_
