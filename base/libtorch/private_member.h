// Standard C++ access to a private data member: an explicit instantiation may name one.
//
//   TORCHTAP_OPEN_MEMBER(Buffers, Module, TensorDict, buffers_);
//   TensorDict& buffers = open<Buffers>(module);
//
// Use it in a .cc file, in namespace torchtap::internal, once for each member.

#ifndef TORCHTAP_BASE_LIBTORCH_PRIVATE_MEMBER_H_
#define TORCHTAP_BASE_LIBTORCH_PRIVATE_MEMBER_H_

namespace torchtap::internal {

template <typename Tag, typename Tag::Pointer kMember>
struct MemberOpener {
  friend typename Tag::Pointer member_pointer(Tag /*tag*/) { return kMember; }
};

template <typename Tag, typename Object>
auto& open(const Object& object) {
  return const_cast<Object&>(object).*member_pointer(Tag{});
}

}  // namespace torchtap::internal

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.
#define TORCHTAP_OPEN_MEMBER(Tag, Class, Type, member) \
  struct Tag {                                         \
    using Pointer = Type Class::*;                     \
    friend Pointer member_pointer(Tag);                \
  };                                                   \
  template struct MemberOpener<Tag, &Class::member>
// NOLINTEND(bugprone-macro-parentheses)

#endif  // TORCHTAP_BASE_LIBTORCH_PRIVATE_MEMBER_H_
