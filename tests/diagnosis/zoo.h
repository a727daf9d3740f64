// A case of the zoo is a change to the program: a mistake, or ordinary practice that may look like
// one.

#ifndef TORCHTAP_TESTS_DIAGNOSIS_ZOO_H_
#define TORCHTAP_TESTS_DIAGNOSIS_ZOO_H_

#include <functional>
#include <string>

#include "torchtap/tests/diagnosis/program.h"

namespace torchtap::zoo {

struct Case {
  std::string name, kind;
  std::string place;  // An RE2 pattern for the finding's path.
  std::function<void(Program&)> change;
};

using P = Program;
using In = const Tensor&;

inline void regress(P& p) {
  p.labels = [&](In x) { return x.flatten(1).mm(p.teacher).select(1, 0) / 6; };
  p.last = [](In y) { return y.narrow(1, 0, 1); };
}

inline void accumulate(P& p, int batches, bool zeroes) {
  p.update = [&p, batches, zeroes](In loss) {
    (loss / batches).backward();
    if ((p.step + 1) % batches != 0) return;
    p.optimizer->step();
    if (zeroes) p.optimizer->zero_grad();
  };
}

}  // namespace torchtap::zoo

#endif  // TORCHTAP_TESTS_DIAGNOSIS_ZOO_H_
