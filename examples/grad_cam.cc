// Grad-CAM: which parts of an image made the network choose its class?
//
// It trains a network of its own, or takes one from Python:
//   python examples/export_model.py model.pt
//   tools/bazel run //examples:grad_cam -- --model=model.pt --layer=features.5

#include <fstream>
#include <functional>
#include <iostream>

#include <torch/optim/adam.h>

#include "absl/flags/flag.h"
#include "torchtap/examples/fashion_mnist.h"
#include "torchtap/examples/small_resnet.h"
#include "torchtap/hooks/hooks.h"
#include "torchtap/modules/python/scripted.h"
#include "torchtap/tools/command_line.h"

ABSL_FLAG(std::string, model, "", "A TorchScript file.");
ABSL_FLAG(std::string, layer, "block2.relu2", "The layer to look at.");
ABSL_FLAG(std::string, out, "grad_cam.ppm", "The picture to write.");

namespace {

namespace tt = torchtap;

// One map from 0 to 1 for each image, of the image's size.
torch::Tensor grad_cam(torch::nn::Module& net, const std::function<torch::Tensor()>& forward) {
  const std::string layer = absl::GetFlag(FLAGS_layer);
  net.eval();
  const tt::Selection watched = tt::select_path(net, layer);
  tt::ActivationCache activations;
  tt::ActivationCache gradients;
  const tt::HookHandle hooks =
      tt::capture(watched, activations) +
      tt::capture(watched, gradients, tt::TapOptions().site(tt::Site::kGradOutput));
  forward().amax(1).sum().backward();

  const torch::Tensor weights = gradients.at(layer).mean({2, 3}, /*keepdim=*/true);
  const torch::Tensor map = (weights * activations.at(layer)).sum(1, /*keepdim=*/true).relu();
  const torch::Tensor large = torch::upsample_bilinear2d(map, {28, 28}, /*align_corners=*/false);
  return large / large.amax({2, 3}, /*keepdim=*/true).clamp_min(1e-12);
}

examples::SmallResNet trained_on(const examples::Examples& data) {
  torch::manual_seed(0);
  examples::SmallResNet net;
  torch::optim::Adam optimizer(net->parameters(), 2e-3);
  for (const auto& [images, labels] : data.batches(50)) {
    optimizer.zero_grad();
    torch::cross_entropy_loss(net(images), labels).backward();
    optimizer.step();
  }
  return net;
}

int run(const std::vector<std::string>& /*arguments*/) {
  const examples::FashionMnist data = examples::load_fashion_mnist();
  const torch::Tensor images = data.test.images.slice(0, 0, 12);
  torch::Tensor heat;
  if (const std::string file = absl::GetFlag(FLAGS_model); !file.empty()) {
    tt::Scripted net = tt::from_script(torch::jit::load(file));
    heat = grad_cam(*net, [&] { return net->forward({images}).toTensor(); });
  } else {
    examples::SmallResNet net = trained_on(data.train);
    heat = grad_cam(*net, [&] { return net(images); });
  }
  const torch::Tensor on_garment = images.gt(0.1);
  std::cout << "mean heat on the garments " << heat.masked_select(on_garment).mean().item<float>()
            << ", on the background " << heat.masked_select(~on_garment).mean().item<float>()
            << "\n";

  // The images in a row, above the same images tinted red by their maps.
  const torch::Tensor grey = images.expand({-1, 3, -1, -1});
  const torch::Tensor tinted =
      torch::cat({0.4 * images + 0.6 * heat, 0.4 * images, 0.4 * images}, 1);
  const torch::Tensor pixels = torch::cat({grey, tinted}, 2)
                                   .permute({2, 0, 3, 1})
                                   .flatten(1, 2)
                                   .mul(255)
                                   .to(torch::kByte)
                                   .contiguous();
  const std::string out = absl::GetFlag(FLAGS_out);
  std::ofstream file(out, std::ios::binary);
  file << "P6\n" << pixels.size(1) << " " << pixels.size(0) << "\n255\n";
  file.write(static_cast<const char*>(pixels.const_data_ptr()), pixels.numel()).flush();
  TORCH_CHECK(file.good(), "Cannot write ", out, ".");
  std::cout << "Wrote " << out << "\n";
  return 0;
}

}  // namespace

int main(int argc, char** argv) { return tt::run_program(argc, argv, "Draws Grad-CAM maps.", run); }
