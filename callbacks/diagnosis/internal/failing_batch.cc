#include "torchtap/callbacks/diagnosis/internal/failing_batch.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "torchtap/base/libtorch/archives.h"
#include "torchtap/base/libtorch/generators.h"

namespace torchtap::internal {

void FailingBatch::note(Call& call) {
  if (!std::exchange(is_waiting_, false)) return;
  current_ = {{}, state_of(default_generator()), {}};
  for (size_t i = 0; i < call.num_inputs(); ++i) {
    if (call.input(i).defined()) current_.batch.push_back(call.input(i).detach().clone());
  }
  // The forward pass may change these, as BatchNorm does.
  for_each_module(model_, [this](const Module& module) {
    for (const auto& item : buffers_of(module)) {
      if (item->defined()) current_.state[item->unsafeGetTensorImpl()] = item->detach().clone();
    }
  });
}

void FailingBatch::note_target(const at::Tensor& target) {
  if (!is_waiting_) current_.batch.push_back(target.detach().clone());
}

void FailingBatch::hold() {
  held_ = current_;
  for (const at::Tensor& each : all_parameters(model_)) {
    held_.state[each.unsafeGetTensorImpl()] =
        each.detach()
            .to(each.options().device(at::kCPU), false, /*copy=*/true)
            .requires_grad_(each.requires_grad());
  }
}

std::string FailingBatch::write() const {
  if (!held_.generator.defined())
    return "The batch was not saved, since no module's call was seen.";
  std::filesystem::path folder = folder_;
  try {
    // An earlier run may have left one.
    for (int number = 2; std::filesystem::exists(folder / "model.pt"); ++number)
      folder = absl::StrCat(folder_.native(), "-", number);
    std::filesystem::create_directories(folder);
    save_archive(model_, held_.state, folder / "model.pt");
    save_archive(held_.batch, folder / "batch.pt");
    save_archive(held_.generator, folder / "generator.pt");
  } catch (const std::exception& error) {
    const std::string_view what = error.what();
    return absl::StrCat("The batch could not be saved in ", folder.native(), ": ",
                        what.substr(0, what.find('\n')), ".");
  }
  return absl::StrCat("The batch and the weights from before it are in ", folder.native(), ".");
}

}  // namespace torchtap::internal
