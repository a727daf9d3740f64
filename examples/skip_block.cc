// A stateful hook that skips a block while its input has barely changed, and reuses what the block
// added last time. Diffusion samplers do this, with one state for each of their two passes.

#include <iostream>
#include <memory>

#include <torch/nn/modules/linear.h>

#include "torchtap/hooks/hooks.h"

namespace {

namespace tt = torchtap;

struct ResidualBlock : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    TORCHTAP_HOOK_POINT(x);
    return x + fc(x).tanh();
  }
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(64, 64));
};

struct SkipWhenSteady : tt::ModelHook {
  struct Memory {
    torch::Tensor input, residual;
    int skipped = 0;
  };

  void forward(tt::Call& call) override {
    Memory& memory = states.state();
    const torch::Tensor x = call.input(0);
    if (memory.input.defined() && ((x - memory.input).norm() / x.norm()).item<float>() < 0.05) {
      ++memory.skipped;
      call.set_output(0, x + memory.residual);
      return;
    }
    call.proceed();
    memory.input = x.clone();
    memory.residual = call.output(0) - x;
  }
  void reset_state() override { states.reset(); }

  tt::StateManager<Memory> states;
};

}  // namespace

int main() {
  torch::manual_seed(0);
  const torch::NoGradGuard no_grad;
  ResidualBlock block;
  ResidualBlock exact = block;  // A copy shares the weights, and has no hooks.
  const auto hook = std::make_shared<SkipWhenSteady>();
  tt::HookRegistry::of(block).add("skip", hook);

  const torch::Tensor start = torch::randn({2, 64});
  const torch::Tensor drift = 0.012 * torch::randn({2, 64});
  for (int step = 0; step < 20; ++step) {
    for (int pass = 0; pass < 2; ++pass) {
      hook->states.set_context(pass == 0 ? "conditional" : "unconditional");
      const torch::Tensor x = (start + step * drift)[pass];
      const float error = ((block.forward(x) - exact.forward(x)).norm() / x.norm()).item<float>();
      if (step < 19) continue;
      std::cout << hook->states.context() << ": skipped " << hook->states.state().skipped
                << " of 20 calls, last error " << error << "\n";
    }
  }
}
