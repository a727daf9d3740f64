// What lasts from a call into its backward: its identity, and the values that hooks saved.

#ifndef TORCHTAP_HOOKS_INTERCEPT_CALL_STATE_H_
#define TORCHTAP_HOOKS_INTERCEPT_CALL_STATE_H_

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

namespace torchtap::internal {

// Thread-safe. The call's frame and its graph share it.
class CallState {
 public:
  explicit CallState(std::string_view op);
  uint64_t id() const { return id_; }
  const std::string& op() const { return op_; }

  void save(std::string_view name, const at::Tensor& value);
  // `where` starts the errors.
  at::Tensor saved(std::string_view name, const std::string& where) const;

  // For torchtap's own hooks, each under an address of its own.
  void set_number(const void* owner, int64_t number);
  std::optional<int64_t> number(const void* owner) const;

 private:
  struct Saved {
    std::string name;
    at::Tensor value;
    int64_t version;
  };

  const uint64_t id_;
  const std::string op_;
  mutable std::mutex mutex_;
  std::vector<Saved> saved_;
  c10::SmallVector<std::pair<const void*, int64_t>, 2> numbers_;
};

}  // namespace torchtap::internal

#endif  // TORCHTAP_HOOKS_INTERCEPT_CALL_STATE_H_
