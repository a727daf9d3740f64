#include "torchtap/accessor/internal/value_swap.h"

#include <utility>

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include "absl/container/flat_hash_map.h"
#include "torchtap/accessor/machinery/lookup.h"

namespace torchtap::internal {
namespace {

void overwrite(const at::Tensor& tensor, const at::Tensor& value) {
  const c10::InferenceMode mode(tensor.is_inference());
  const c10::AutoGradMode no_grad(false);
  tensor.copy_(value);
}

}  // namespace

ValueSwap::ValueSwap(Module& root, const TensorMap& values, const SwapOptions& options) {
  const std::vector<Place> places = find_places(root, values.keys());
  absl::flat_hash_map<const c10::TensorImpl*, size_t> first_places;
  for (size_t i = 0; i < places.size(); ++i) {
    const at::Tensor tensor = places[i].tensor();
    const at::Tensor& value = values[i].value();
    TORCH_CHECK(tensor.defined() && value.defined() && tensor.sizes() == value.sizes(),
                "Cannot swap the values of ", places[i].describe(),
                ": both tensors must be defined, and of one shape. Use swap_tensor.");
    if (!options.allow_mismatch()) check_like(tensor, value, [&] { return places[i].describe(); });
    const size_t first = first_places.try_emplace(tensor.unsafeGetTensorImpl(), i).first->second;
    check_tie(places[first], places[i], values[first]->is_same(value));
    indices_.insert(values[i].key(), first == i ? tensors_.size() : size_t{*indices_[first]});
    if (first != i) continue;
    tensors_.push_back(tensor);
    // A value may be another of the tensors that are about to be overwritten.
    held_.push_back(value.detach().clone());
  }
}

void ValueSwap::exchange() {
  std::vector<at::Tensor> before;
  before.reserve(tensors_.size());
  for (const at::Tensor& tensor : tensors_) before.push_back(tensor.detach().clone());
  size_t done = 0;
  try {
    for (; done < tensors_.size(); ++done) overwrite(tensors_[done], held_[done]);
  } catch (...) {
    while (done-- > 0) overwrite(tensors_[done], before[done]);
    throw;
  }
  held_ = std::move(before);
}

void ValueSwap::undo() {
  for (size_t i = tensors_.size(); i-- > 0;) overwrite(tensors_[i], held_[i]);
}

std::vector<const void*> ValueSwap::subjects() const {
  std::vector<const void*> tensors;
  tensors.reserve(tensors_.size());
  for (const at::Tensor& tensor : tensors_) tensors.push_back(tensor.unsafeGetTensorImpl());
  return tensors;
}

TensorMap ValueSwap::held() const {
  TensorMap values;
  for (const auto& index : indices_) values.insert(index.key(), held_[*index]);
  return values;
}

}  // namespace torchtap::internal
