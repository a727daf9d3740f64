// Trains a model that knows nothing of torchtap, and watches every layer while it learns.

#include <chrono>
#include <iostream>

#include <torch/optim/adam.h>

#include "absl/flags/flag.h"
#include "absl/strings/str_format.h"
#include "torchtap/callbacks/watch/watch.h"
#include "torchtap/examples/fashion_mnist.h"
#include "torchtap/examples/small_resnet.h"
#include "torchtap/tools/command_line.h"

ABSL_FLAG(std::string, data_dir, "",
          "A folder with Fashion-MNIST's four IDX files. By default, an embedded slice.");
ABSL_FLAG(std::string, out, "",
          "The folder for the record, the TensorBoard events and report.html. By default, a new "
          "temporary one.");
ABSL_FLAG(int, epochs, 0, "By default 4 on the slice, and 1 with --data_dir.");
ABSL_FLAG(bool, table, false, "At the end, print the settings and a row for every layer.");

namespace {

namespace tt = torchtap;
using examples::Examples;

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
  TORCH_CHECK(epochs > 0, "--epochs must not be negative, and is ", epochs, ".");
  const examples::FashionMnist data = examples::load_fashion_mnist(data_dir);
  const std::filesystem::path out = output_folder();

  torch::manual_seed(0);
  examples::SmallResNet net;
  torch::optim::Adam optimizer(net->parameters(), 2e-3);
  const std::vector<Examples> training = data.train.batches(50);

  // This run is so short that the default, a sample that takes 1% of the time, would hold few
  // steps.
  auto run = tt::watch(*net, optimizer, out,
                       tt::WatchOptions()
                           .every(3)
                           .title("A small ResNet on Fashion-MNIST")
                           .setting("batch_size", 50));
  for (int i = 0; i < epochs; ++i) {
    net->train();
    for (const auto& [images, labels] : training) {
      optimizer.zero_grad();
      torch::cross_entropy_loss(net(images), labels).backward();
      optimizer.step();
    }
    net->eval();
    const torch::NoGradGuard no_grad;
    double loss = 0;
    int64_t right = 0;
    int64_t count = 0;
    for (const auto& [images, labels] : data.test.batches(250)) {
      const torch::Tensor scores = net(images);
      loss += torch::cross_entropy_loss(scores, labels, {}, at::Reduction::Sum).item<double>();
      right += scores.argmax(1).eq(labels).sum().item<int64_t>();
      count += labels.size(0);
    }
    const auto examples = static_cast<double>(count);
    std::cout << absl::StreamFormat("epoch %d: held-out accuracy %.1f%%, loss %.3f\n", i + 1,
                                    100 * static_cast<double>(right) / examples, loss / examples)
              << std::flush;
  }
  run.end();

  const tt::Records records = run.records();
  if (absl::GetFlag(FLAGS_table)) std::cout << "\n" << records;
  std::cout << absl::StreamFormat(
      "\ntorchtap has recorded %d steps of %d modules, with %d findings.\nOpen %s%s\n",
      run.context().step(), records.size(), records.findings().size(),
      (out / "report.html").string(),
      absl::GetFlag(FLAGS_table) ? "" : ", or pass --table to print every layer.");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return tt::run_program(argc, argv,
                         "Trains a small ResNet on Fashion-MNIST, and records every layer.", train);
}
