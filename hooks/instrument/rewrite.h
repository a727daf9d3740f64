// Adds hook points to C++ source. "torchtap/hooks/instrumented.h" defines what is inserted.

#ifndef TORCHTAP_HOOKS_INSTRUMENT_REWRITE_H_
#define TORCHTAP_HOOKS_INSTRUMENT_REWRITE_H_

#include <string>
#include <vector>

#include "torchtap/hooks/instrument/heads.h"

namespace torchtap::instrument {

struct Source {
  std::string path;
  std::string text;
};

struct Rewritten {
  std::vector<std::string> texts;     // One for each source.
  std::vector<std::string> warnings;  // As a compiler prints them.
};

// Instruments `forward` and the further `methods`. The sources are read together, since only a
// class's header says that a method is static. Copies keep the path and the line numbers of their
// originals. Otherwise a second run changes nothing, or brings old hook points up to date.
Rewritten rewrite(const std::vector<Source>& sources, Names methods, bool are_copies);

}  // namespace torchtap::instrument

#endif  // TORCHTAP_HOOKS_INSTRUMENT_REWRITE_H_
