// For steps that must all be taken, even if an earlier one throws.

#ifndef TORCHTAP_BASE_FIRST_ERROR_H_
#define TORCHTAP_BASE_FIRST_ERROR_H_

#include <exception>

#include "absl/functional/function_ref.h"

namespace torchtap::internal {

class FirstError {
 public:
  // Returns false if the action threw.
  bool attempt(absl::FunctionRef<void()> action) {
    try {
      action();
      return true;
    } catch (...) {
      if (!error_) error_ = std::current_exception();
      return false;
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::exception_ptr error_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_FIRST_ERROR_H_
