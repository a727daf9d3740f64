#include "torchtap/base/libtorch/archives.h"

#include <memory>

#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/nn/module.h>
#include <torch/serialize.h>

namespace torchtap::internal {
namespace {

// The layout is that of `Module::save`, so that `torch::load` reads it.
void save_with(const Module& module,
               const absl::flat_hash_map<const c10::TensorImpl*, at::Tensor>& copies,
               torch::serialize::OutputArchive& archive) {
  for (const bool is_buffer : {false, true}) {
    for (const auto& item : is_buffer ? buffers_of(module) : parameters_of(module)) {
      const auto copy = copies.find(item->unsafeGetTensorImpl());
      archive.write(item.key(), copy == copies.end() ? item.value() : copy->second, is_buffer);
    }
  }
  for (const auto& child : children_of(module)) {
    if (!child.value()->is_serializable()) continue;
    torch::serialize::OutputArchive part(archive.compilation_unit());
    save_with(*child.value(), copies, part);
    archive.write(child.key(), part);
  }
}

}  // namespace

void save_archive(const Module& model,
                  const absl::flat_hash_map<const c10::TensorImpl*, at::Tensor>& copies,
                  const std::string& path) {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  save_with(model, copies, archive);
  archive.save_to(path);
}

void save_archive(const std::vector<at::Tensor>& tensors, const std::string& path) {
  torch::save(tensors, path);
}

void save_archive(const at::Tensor& tensor, const std::string& path) { torch::save(tensor, path); }

}  // namespace torchtap::internal
