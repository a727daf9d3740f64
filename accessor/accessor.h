// Named members, swap and restore, and functional_call: everything in //accessor.
// docs/accessor.md is the manual.

#ifndef TORCHTAP_ACCESSOR_ACCESSOR_H_
#define TORCHTAP_ACCESSOR_ACCESSOR_H_

// IWYU pragma: begin_exports
#include "torchtap/accessor/functional_call.h"
#include "torchtap/accessor/members.h"
#include "torchtap/accessor/named_member_accessor.h"
#include "torchtap/accessor/submodule.h"
#include "torchtap/accessor/swap_guard.h"
#include "torchtap/accessor/swap_plan.h"
#include "torchtap/accessor/tensor_map.h"
// IWYU pragma: end_exports

#endif  // TORCHTAP_ACCESSOR_ACCESSOR_H_
