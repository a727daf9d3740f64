#include "torchtap/accessor/internal/kept_members.h"

#include <cstring>

#include "torchtap/accessor/machinery/handles.h"

namespace torchtap::internal {
namespace {

static_assert(sizeof(at::Tensor) == sizeof(void*));

const void* pointer_at(const void* place) {
  const void* pointer = nullptr;
  std::memcpy(static_cast<void*>(&pointer), place, sizeof(pointer));
  return pointer;
}

}  // namespace

void KeptMembers::add(Module& module, absl::Span<std::byte> bytes) {
  const auto consider = [&](void* place) {
    for (const auto& buffer : buffers_of(module)) {
      if (buffer->defined() && pointer_at(place) == buffer->unsafeGetTensorImpl()) {
        members_.emplace_back(place, *buffer);
        return;
      }
    }
  };
  if (const Handles handles = handles_of(module); !handles.labels.empty()) {
    // The others lie in containers, and may move.
    for (size_t i = 0; i < handles.labels.size(); ++i) consider(handles.tensors[i]);
    return;
  }
  if (const absl::Span<std::byte> whole = bytes_of(module); !whole.empty()) bytes = whole;
  for (size_t i = 0; i + sizeof(void*) <= bytes.size(); i += sizeof(void*)) consider(&bytes[i]);
}

KeptMembers::~KeptMembers() {
  for (auto& [place, tensor] : members_) {
    if (pointer_at(place) != tensor.unsafeGetTensorImpl())
      *static_cast<at::Tensor*>(place) = std::move(tensor);
  }
}

}  // namespace torchtap::internal
