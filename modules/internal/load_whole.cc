#include "torchtap/modules/internal/load_whole.h"

#include <string>
#include <vector>

#include <ATen/autocast_mode.h>
#include <torch/nn/module.h>

#include "absl/strings/str_cat.h"
#include "torchtap/base/libtorch/version_counter.h"
#include "torchtap/tree/path.h"

namespace torchtap::internal {
namespace {

using torch::serialize::InputArchive;

std::string spell(const at::Tensor& tensor) {
  return c10::str(tensor.scalar_type(), tensor.sizes());
}

// A class of the user's may have a `load` of its own, which reads other keys or converts what it
// reads. So for those, only a shape that differs is certain to be wrong.
class Comparison {
 public:
  Comparison(const Module& model, InputArchive& archive, bool strict) : strict_(strict) {
    compare(model, archive, "");
  }

  std::string mismatches, extras;  // A line for each.
  bool is_certain = false;

 private:
  void add(bool certain, const std::string& path, const std::string& problem) {
    absl::StrAppend(&mismatches, "\n  ", path, ": ", problem);
    is_certain |= certain;
  }

  void compare(const at::Tensor& own, const c10::IValue& saved, const std::string& path,
               bool is_stock) {
    if (!own.defined()) return;
    if (!saved.isTensor() || !saved.toTensor().defined())
      return add(is_stock, path, "absent in the checkpoint, " + spell(own) + " in the model");
    const at::Tensor& theirs = saved.toTensor();
    // An empty tensor is a placeholder, which takes the shape that it is given.
    const bool misshapen = own.numel() > 0 && own.sizes() != theirs.sizes();
    if (misshapen || own.dtype() != theirs.dtype()) {
      add(misshapen, path,
          absl::StrCat(spell(theirs), " in the checkpoint, ", spell(own), " in the model"));
    }
  }

  void compare(const Module& module, InputArchive& archive, const std::string& path) {
    const bool is_stock = is_stock_class(typeid(module));
    for (const TensorDict* tensors : {&parameters_of(module), &buffers_of(module)}) {
      for (const auto& item : *tensors) {
        c10::IValue saved;
        archive.try_read(item.key(), saved);
        compare(*item, saved, join_names(path, item.key()), is_stock);
      }
    }
    for (const auto& child : children_of(module)) {
      if (!*child || !(*child)->is_serializable()) continue;
      const std::string name = join_names(path, child.key());
      if (InputArchive part; archive.try_read(child.key(), part)) {
        compare(**child, part, name);
      } else {
        add(is_stock, name,
            "absent in the checkpoint, " + class_name(type_of(**child)) + " in the model");
      }
    }
    for (const std::string& key : archive.keys()) {
      if (children_of(module).contains(key)) continue;
      const at::Tensor* own = parameters_of(module).contains(key) ? parameters_of(module).find(key)
                                                                  : buffers_of(module).find(key);
      c10::IValue saved;
      archive.try_read(key, saved);
      const bool is_state = saved.isModule() || (saved.isTensor() && saved.toTensor().defined());
      if (!is_state || (own != nullptr && own->defined())) continue;
      const std::string line = "in the checkpoint, absent in the model";
      if (strict_ && is_stock) {
        add(true, join_names(path, key), line);
      } else {
        absl::StrAppend(&extras, "\n  ", join_names(path, key), ": ", line);
      }
    }
  }

  bool strict_;
};

// LibTorch's loading points a tensor at other memory and leaves the old as it was, so an alias is
// enough to go back.
class Backup {
 public:
  Backup(Module& model, bool copy) {
    for_each_module(model, [&](const Module& module) {
      for (const TensorDict* tensors : {&parameters_of(module), &buffers_of(module)}) {
        for (const auto& item : *tensors) {
          if (!item->defined()) continue;
          saved_.push_back({*item, copy ? item->detach().clone() : item->variable_data(),
                            item->is_inference() ? 0 : item->_version()});
        }
      }
    });
  }

  // It also moves a tensor to the device of the archive's.
  void restore_devices() const {
    for (const auto& [tensor, data, version] : saved_) {
      if (tensor.device() != data.device() && !data.is_meta())
        tensor.set_data(tensor.variable_data().to(data.device()));
    }
  }

  void restore() const {
    for (const auto& [tensor, data, version] : saved_) {
      tensor.set_data(data);
      if (!tensor.is_inference()) set_version(tensor, version);
    }
  }

 private:
  struct Saved {
    at::Tensor tensor, data;
    int64_t version;
  };
  std::vector<Saved> saved_;
};

}  // namespace

void load_whole(Module& model, InputArchive& archive, bool strict, absl::FunctionRef<void()> load) {
  const Comparison found(model, archive, strict);
  const std::string& name = class_name(type_of(model));
  const auto refuse = [&] {
    TORCH_CHECK(false, "The checkpoint does not fit ", name,
                ", so nothing was loaded. Build the model as it was saved:", found.mismatches,
                found.extras);
  };
  if (found.is_certain) refuse();
  const Backup backup(model, /*copy=*/!found.mismatches.empty());
  try {
    load();
    backup.restore_devices();
  } catch (...) {
    backup.restore();
    if (!found.mismatches.empty()) refuse();
    throw;
  }
  at::autocast::clear_cache();
  if (!found.extras.empty()) {
    TORCH_WARN("The checkpoint holds more than ", name, " has registered:", found.extras);
  }
}

}  // namespace torchtap::internal
