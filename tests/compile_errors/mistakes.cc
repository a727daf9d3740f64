// Each macro switches on one mistake, which `run` expects to be refused with one readable message.

#include <torch/nn/modules/linear.h>

#include "torchtap/hooks/hooks.h"
#include "torchtap/modules/modules.h"

namespace mistakes {

namespace tt = torchtap;

struct Masked : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x, const torch::Tensor& mask = {}) {
#ifdef HOOK_POINT
    TORCHTAP_HOOK_POINT(x);
#else
    TORCHTAP_HOOK_POINT(x, mask);
#endif
    return x * mask;
  }
};

void build(const torch::nn::Linear& linear, const torch::nn::Bilinear& bilinear) {
#if defined(FORWARD_HOOK)
  tt::register_forward_hook(*linear.ptr(), [](tt::Call& call) { return call.output(0); }).release();
#elif defined(BACKWARD_HOOK)
  tt::register_backward_hook(*linear.ptr(), [](tt::Call&) {}).release();
#elif defined(NEIGHBOURS)
  static_cast<void>(linear | bilinear);
#endif
  tt::register_forward_hook(*(bilinear | linear), [](tt::Call&) {}).release();
}

}  // namespace mistakes
