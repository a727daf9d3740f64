#include "torchtap/callbacks/loop/internal/number.h"

#include "torchtap/hooks/intercept/operator_interceptor.h"

namespace torchtap::internal {

Number::Number(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_complex() || tensor.is_meta() || tensor.is_nested() ||
      tensor.layout() != at::kStrided || tensor.numel() == 0)
    return;
  if (tensor.is_cpu() && tensor.numel() == 1 && tensor.scalar_type() == at::kFloat &&
      !tensor.is_neg() && !tensor._is_zerotensor()) {
    value_ = double{*static_cast<const float*>(tensor.const_data_ptr())};
    return;
  }
  if (!tensor.is_cpu() && is_capturing(tensor.device())) return;
  const VisibleInterceptors hidden(nullptr);
  const at::Tensor one =
      tensor.numel() == 1
          ? tensor
          : tensor.detach().mean(c10::promoteTypes(tensor.scalar_type(), at::kFloat));
  if (one.is_cpu()) {
    value_ = one.item<double>();
  } else {
    value_ = value_of(one);
  }
}

template <typename Function>
Number Number::map(Function function) const {
  Number result = *this;
  if (auto* value = std::get_if<double>(&result.value_)) *value = function(*value);
  if (auto* value = std::get_if<OnDevice<double>>(&result.value_))
    value->read = [function, read = value->read](Arrived data) { return function(read(data)); };
  return result;
}

Number Number::times(double factor) const {
  return map([factor](double value) { return value * factor; });
}

Number Number::over(double divisor) const {
  return map([divisor](double value) { return value / divisor; });
}

void Number::log(MetricLog& log, std::string_view name, double weight) const {
  if (const auto* value = std::get_if<double>(&value_))
    log.log(name, *value, weight, MetricLog::From::kRun);
  if (const auto* value = std::get_if<OnDevice<double>>(&value_))
    log.log(name, *value, weight, MetricLog::From::kRun);
}

}  // namespace torchtap::internal
