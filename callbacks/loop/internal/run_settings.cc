#include "torchtap/callbacks/loop/internal/run_settings.h"

#include <string>

#include <torch/version.h>

#include "absl/strings/str_cat.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/base/version.h"

namespace torchtap::internal {

RunSettings settings_of(const Context& context) {
  int64_t all = 0;
  int64_t trainable = 0;
  for (const at::Tensor& parameter : all_parameters(context.model())) {
    all += parameter.numel();
    trainable += parameter.requires_grad() ? parameter.numel() : 0;
  }
  RunSettings settings = {{"model", class_name(type_of(context.model()))},
                          {"model.parameters", absl::StrCat(all)},
                          {"model.trainable_parameters", absl::StrCat(trainable)},
                          {"version.libtorch", TORCH_VERSION},
                          {"version.torchtap", kVersion}};
  for (const auto& [name, optimizer] : context.optimizers())
    add_settings(name.empty() ? "optimizer" : "optimizer." + name, *optimizer, settings);
  return settings;
}

}  // namespace torchtap::internal
