#include "torchtap/base/libtorch/sequential_slots.h"

#include "torchtap/base/libtorch/private_member.h"

namespace torchtap::internal {

TORCHTAP_OPEN_MEMBER(Content, torch::nn::AnyModule, Slot, content_);

Slot& content_of(const torch::nn::AnyModule& slot) { return open<Content>(slot); }

}  // namespace torchtap::internal
