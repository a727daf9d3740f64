// Class names as people write them.

#ifndef TORCHTAP_BASE_CLASS_NAME_H_
#define TORCHTAP_BASE_CLASS_NAME_H_

#include <string>
#include <string_view>
#include <typeinfo>

namespace torchtap::internal {

// The class name as selectors spell it: no namespace, template arguments or `Impl`.
const std::string& class_name(const std::type_info& type);

// Whether the class is one of LibTorch's own in torch::nn.
inline bool is_stock_class(const std::type_info& type) {
  return std::string_view(type.name()).starts_with("N5torch2nn");
}

// "Linear at 'fc'", or "Linear" for an empty path.
std::string describe(const std::type_info& type, const std::string& path);

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_CLASS_NAME_H_
