// Swaps the contents of tensors, and leaves their handles alone.

#ifndef TORCHTAP_ACCESSOR_INTERNAL_VALUE_SWAP_H_
#define TORCHTAP_ACCESSOR_INTERNAL_VALUE_SWAP_H_

#include <vector>

#include "torchtap/accessor/swap_guard.h"
#include "torchtap/accessor/tensor_map.h"
#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

// It copies in place, so views and flattened weights see the change, and autograd refuses a graph
// that was built on the other contents.
class ValueSwap final : public Change {
 public:
  // Throws if a name is missing or a value does not fit.
  ValueSwap(Module& root, const TensorMap& values, const SwapOptions& options);

  void exchange() override;
  void undo() override;
  std::vector<const void*> subjects() const override;

  // The contents that are not in the model now, for each name.
  TensorMap held() const;

 private:
  std::vector<at::Tensor> tensors_;  // Each once, however many names it has.
  std::vector<at::Tensor> held_;
  torch::OrderedDict<std::string, size_t> indices_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_ACCESSOR_INTERNAL_VALUE_SWAP_H_
