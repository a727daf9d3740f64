// The classes that this program can hook, by which a selector tells a slip from an absent class.

#ifndef TORCHTAP_TREE_KNOWN_CLASSES_H_
#define TORCHTAP_TREE_KNOWN_CLASSES_H_

#include <string_view>
#include <typeinfo>

namespace torchtap::internal {

void add_known_class(const std::type_info& type);
bool is_known_class(std::string_view name);

}  // namespace torchtap::internal

#endif  // TORCHTAP_TREE_KNOWN_CLASSES_H_
