// Swaps the contents of tensors, and leaves their handles alone.

#ifndef TORCHTAP_ACCESSOR_INTERNAL_VALUE_SWAP_H_
#define TORCHTAP_ACCESSOR_INTERNAL_VALUE_SWAP_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "torchtap/accessor/swap_guard.h"
#include "torchtap/accessor/tensor_map.h"
#include "torchtap/base/libtorch/module_access.h"

namespace torchtap::internal {

// It copies in place, so views and flattened weights see the change. A tensor's version goes with
// its contents: autograd takes a graph again once the contents that it was built on are back, and
// refuses it at any other time.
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
  std::vector<uint32_t> versions_now() const;
  void exchange_versions(const std::vector<uint32_t>& before);

  std::vector<at::Tensor> tensors_;  // Each once, however many names it has.
  std::vector<at::Tensor> held_;
  // For each tensor: the version of the held contents, and the one that the latest exchange set.
  std::vector<std::pair<uint32_t, uint32_t>> versions_;
  torch::OrderedDict<std::string, size_t> indices_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_ACCESSOR_INTERNAL_VALUE_SWAP_H_
