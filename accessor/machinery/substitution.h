// Replaces tensors in the arguments of every operator that this thread calls.

#ifndef TORCHTAP_ACCESSOR_MACHINERY_SUBSTITUTION_H_
#define TORCHTAP_ACCESSOR_MACHINERY_SUBSTITUTION_H_

#include <cstdint>
#include <functional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace torchtap::internal {

// In force on this thread while it lives. Substitutions nest: what an inner one gives is then
// looked up in the outer ones.
class Substitution {
 public:
  Substitution();
  ~Substitution();
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;

  // The innermost one on this thread, or null.
  static Substitution* current();
  Substitution* outer() const { return outer_; }

  // Originals and substitutes are borrowed, and must outlive this object. Using an original whose
  // substitute is null is an error.
  absl::flat_hash_map<const c10::TensorImpl*, const at::Tensor*> substitutes;
  // Tensors that must not change. Each gets a copy when an operator may first write to it.
  absl::flat_hash_map<const c10::TensorImpl*, at::Tensor> scratch;
  // Called for an argument that is not replaced, but lies in the memory of one that is.
  absl::flat_hash_set<const c10::StorageImpl*> watched;
  std::function<void(const at::Tensor&)> on_alias;

  // Each time that gradients were off where a substitute needed one and its original did not: the
  // original, and the sequence number of the latest autograd node.
  absl::flat_hash_map<uint64_t, const c10::TensorImpl*> unrecorded;

 private:
  Substitution* outer_;
  c10::impl::ForceDispatchKeyGuard keys_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_ACCESSOR_MACHINERY_SUBSTITUTION_H_
