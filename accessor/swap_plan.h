// Resolves names once, for a loop that swaps them again and again.
//
//   tt::SwapPlan plan = members.prepare({"fc.weight", "fc.bias"});
//   for (const std::vector<torch::Tensor>& candidate : population) {
//     auto guard = plan.scoped_swap(candidate);
//     score(net->forward(x));
//   }

#ifndef TORCHTAP_ACCESSOR_SWAP_PLAN_H_
#define TORCHTAP_ACCESSOR_SWAP_PLAN_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "torchtap/accessor/machinery/lookup.h"
#include "torchtap/accessor/swap_guard.h"
#include "torchtap/accessor/tensor_map.h"

namespace torchtap {
namespace internal {
class Rebinding;
}  // namespace internal

// A plan notices when its names lead elsewhere, and resolves them again. Ties are those of the
// moment when it did so: prepare a new plan after tying or untying weights.
class SwapPlan {
 public:
  // Throws if a name is missing or cannot be rebound.
  SwapPlan(torch::nn::Module& root, std::vector<std::string> names,
           const SwapOptions& options = {});

  // One value for each name, in order.
  SwapGuard scoped_swap(absl::Span<const at::Tensor> values);

 private:
  void resolve();

  std::shared_ptr<torch::nn::Module> root_;
  std::vector<std::string> names_;
  SwapOptions options_;
  std::vector<internal::Route> routes_;
  std::shared_ptr<const internal::Rebinding> rebinding_;
};

}  // namespace torchtap

#endif  // TORCHTAP_ACCESSOR_SWAP_PLAN_H_
