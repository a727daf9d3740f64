// Trains a model that knows nothing of torchtap, and watches every layer while it learns.

#include <array>
#include <chrono>
#include <iostream>
#include <memory>

#include <torch/optim/adam.h>

#include "absl/flags/flag.h"
#include "absl/strings/str_format.h"
#include "torchtap/callbacks/callbacks.h"
#include "torchtap/examples/fashion_mnist.h"
#include "torchtap/examples/small_resnet.h"
#include "torchtap/tools/command_line.h"

ABSL_FLAG(std::string, data_dir, "",
          "A folder with Fashion-MNIST's four IDX files. By default, an embedded slice.");
ABSL_FLAG(std::string, out, "",
          "The folder for the record, the TensorBoard events and report.html. By default, a new "
          "temporary one.");
ABSL_FLAG(int, epochs, 0, "By default 4 on the slice, and 1 with --data_dir.");

namespace {

namespace tt = torchtap;
using examples::Examples;

// Prints a line for each epoch, with the accuracy on the validation batches.
struct EpochReport : tt::Callback {
  void count(const torch::Tensor& scores, const torch::Tensor& labels) {
    right += scores.argmax(1).eq(labels).sum().item<double>();
    seen += static_cast<double>(labels.size(0));
  }
  void start_validation(tt::Context& /*context*/) override { right = seen = 0; }
  void end_epoch(tt::Context& context) override {
    if (context.failed()) return;
    std::cout << absl::StreamFormat("epoch %d: held-out accuracy %.1f%%\n", context.epoch() + 1,
                                    100 * right / seen)
              << std::flush;
  }

  double right = 0, seen = 0;
};

std::filesystem::path output_folder() {
  const std::string given = absl::GetFlag(FLAGS_out);
  if (!given.empty()) return std::filesystem::absolute(given);
  const auto now =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  return std::filesystem::temp_directory_path() / absl::StrFormat("torchtap-train-%d", now);
}

int train(const std::vector<std::string>& arguments) {
  TORCH_CHECK(arguments.empty(), "Unexpected argument '", arguments[0], "'. See --help.");
  const std::string data_dir = absl::GetFlag(FLAGS_data_dir);
  const int default_epochs = data_dir.empty() ? 4 : 1;
  const int epochs =
      absl::GetFlag(FLAGS_epochs) == 0 ? default_epochs : absl::GetFlag(FLAGS_epochs);
  const examples::FashionMnist data = examples::load_fashion_mnist(data_dir);
  const std::filesystem::path out = output_folder();

  torch::manual_seed(0);
  examples::SmallResNet net;
  torch::optim::Adam optimizer(net->parameters(), 2e-3);
  tt::Trainer trainer(*net, optimizer, tt::TrainerOptions().epochs(epochs));

  tt::CallbackList& callbacks = trainer.callbacks();
  callbacks.add<tt::ProgressBar>();
  auto& report = callbacks.add<EpochReport>();
  auto& watch =
      callbacks.add<tt::HookModule>(tt::HookModuleOptions().histograms(true).validation(false));
  auto& health = callbacks.add<tt::HealthCheck>();
  const auto record = std::make_shared<tt::RecordWriter>(out / "run.ttrec");
  const auto board = std::make_shared<tt::TensorBoardWriter>(out);
  for (tt::Recorder* recorder : std::array<tt::Recorder*, 2>{&watch, &health}) {
    recorder->add_sink(record);
    recorder->add_sink(board);
  }

  const std::vector<Examples> training = data.train.batches(50);
  const std::vector<Examples> held_out = data.test.batches(250);
  trainer.fit(
      training, held_out, [&](const Examples& batch) { return net(batch.images); },
      [&](const torch::Tensor& scores, const Examples& batch) {
        report.count(scores, batch.labels);
        return torch::cross_entropy_loss(scores, batch.labels);
      });

  std::cout << "\n" << watch;
  for (const tt::Finding& finding : health.findings()) std::cout << finding.message << "\n";
  tt::write_html(out / "report.html", tt::RecordReader(out / "run.ttrec").load(),
                 tt::PlotOptions().title("A small ResNet on Fashion-MNIST"));
  std::cout << "\nWrote run.ttrec, the TensorBoard events and report.html to " << out.string()
            << "\n";
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return tt::run_program(argc, argv,
                         "Trains a small ResNet on Fashion-MNIST, and records every layer.", train);
}
