#include "models.h"

// NOLINTBEGIN
torch::Tensor zoo::OutOfClass::forward(Tensor x, int, const std::map<int, int>&) const {
  line = __LINE__;
  return x * 2;
}

namespace zoo {

Tensor OutOfClass::encode(const Tensor& x) { return forward(x); }
std::pair<std::string, int> OutOfClass::where() { return {__FILE__, __LINE__}; }

int free::forward(int x) { return x + 2; }
int Static::forward(int x) { return x + 3; }
Tensor Twice::forward(torch::autograd::AutogradContext*, const Tensor& x) { return x * 2; }

}  // namespace zoo
// NOLINTEND
