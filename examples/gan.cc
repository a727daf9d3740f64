// A small GAN that learns points on a ring: two models and two optimizers in one watched run. Stop
// it with Ctrl-C, or kill it, and it goes on where it was when it is started with the same --out.

#include <iostream>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include "absl/flags/flag.h"
#include "torchtap/callbacks/callbacks.h"
#include "torchtap/tools/command_line.h"

ABSL_FLAG(std::string, out, "gan", "The folder for the record and the checkpoints.");
ABSL_FLAG(int, steps, 1500, "The step at which to stop.");

namespace {

namespace nn = torch::nn;
namespace tt = torchtap;

constexpr int64_t kBatch = 128;

nn::Sequential perceptron(int64_t in, int64_t out) {
  return nn::Sequential(nn::Linear(in, 64), nn::LeakyReLU(), nn::Linear(64, 64), nn::LeakyReLU(),
                        nn::Linear(64, out));
}

torch::Tensor ring() {
  const torch::Tensor points = torch::randn({kBatch, 2});
  return 2 * points / points.norm(2, 1, /*keepdim=*/true) + 0.05 * torch::randn({kBatch, 2});
}

int train(const std::vector<std::string>& arguments) {
  TORCH_CHECK(arguments.empty(), "Unexpected argument '", arguments[0], "'. See --help.");
  const std::filesystem::path out = absl::GetFlag(FLAGS_out);
  const int steps = absl::GetFlag(FLAGS_steps);
  torch::manual_seed(0);
  nn::Sequential generator = perceptron(8, 2);
  nn::Sequential critic = perceptron(2, 1);
  const auto options = torch::optim::AdamOptions(2e-3).betas({0.5, 0.999});
  torch::optim::Adam for_generator(generator->parameters(), options);
  torch::optim::Adam for_critic(critic->parameters(), options);

  auto run = tt::watch({{"generator", *generator}, {"critic", *critic}},
                       {{"generator", for_generator}, {"critic", for_critic}}, out,
                       tt::WatchOptions().last_step(steps));
  run.callbacks().add<tt::Checkpointer>(
      tt::CheckpointerOptions(out / "checkpoints").every(250).stop_on_signals(true));
  run.callbacks().add<tt::ProgressBar>();
  std::cout << "Starting at step " << run.context().step() << "\n";
  while (run && run.context().step() < steps) {
    auto batch = run.batch();
    const torch::Tensor made = generator->forward(torch::randn({kBatch, 8}));
    batch.zero_grad(for_critic);
    batch.backward((torch::softplus(-critic->forward(ring())) +
                    torch::softplus(critic->forward(made.detach())))
                       .mean());
    batch.step(for_critic);

    const torch::Tensor unconvincing = torch::softplus(-critic->forward(made)).mean();
    batch.log("generator loss", unconvincing);
    batch.zero_grad(for_generator);
    batch.backward(unconvincing);
    batch.step(for_generator);
    batch.end();
    if (run.context().step() % 250 != 0) continue;
    if (auto validation = run.validation(tt::Modes::kEval)) {
      const torch::Tensor radii = generator->forward(torch::randn({1000, 8})).norm(2, 1);
      validation.log("distance", (radii - 2).abs().mean());
    }
  }
  if (const auto distance = run.context().metric("distance", tt::Phase::kValidation))
    std::cout << "Mean distance from the ring: " << *distance << "\n";
  run.end();
  std::cout << "Wrote " << std::filesystem::absolute(out / "report.html").string() << "\n";
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return tt::run_program(argc, argv, "Trains a small GAN, with checkpoints.", train);
}
