// Writes the files of `torch::save`, without the headers that those need.

#ifndef TORCHTAP_BASE_LIBTORCH_ARCHIVES_H_
#define TORCHTAP_BASE_LIBTORCH_ARCHIVES_H_

#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

// `torch::load` reads it into the model. A tensor that has a copy is saved as that.
void save_archive(const Module& model,
                  const absl::flat_hash_map<const c10::TensorImpl*, at::Tensor>& copies,
                  const std::string& path);
void save_archive(const std::vector<at::Tensor>& tensors, const std::string& path);
void save_archive(const at::Tensor& tensor, const std::string& path);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_LIBTORCH_ARCHIVES_H_
