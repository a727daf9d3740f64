// Class names as people write them.

#ifndef TORCHTAP_BASE_CLASS_NAME_H_
#define TORCHTAP_BASE_CLASS_NAME_H_

#include <string>
#include <typeinfo>

namespace torchtap::internal {

// The class name as selectors spell it: no namespace, template arguments or `Impl`.
const std::string& class_name(const std::type_info& type);

// "Linear at 'fc'", or "Linear" for an empty path.
std::string describe(const std::type_info& type, const std::string& path);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_CLASS_NAME_H_
