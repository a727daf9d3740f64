#include "torchtap/accessor/machinery/substitution.h"

#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include "absl/base/no_destructor.h"

namespace torchtap::internal {
namespace {

// A key that LibTorch leaves free, and that comes before autocast and autograd.
constexpr c10::DispatchKey kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

constinit thread_local Substitution* innermost = nullptr;

// The normalization operators update their statistics without saying so in their schema.
bool may_write(const c10::OperatorHandle& op, size_t argument) {
  return op.schema().arguments()[argument].alias_info() != nullptr ||
         op.schema().name().find("_norm") != std::string::npos;
}

class Arguments {
 public:
  Arguments(const c10::OperatorHandle& op, size_t index) : op_(op), index_(index) {}

  void substitute(c10::IValue& value) const {
    if (value.isTensor()) {
      const at::Tensor& result = look_up(value.toTensor(), innermost);
      if (!result.is_same(value.toTensor())) value = result;
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      c10::impl::GenericList copy = value.toList().copy();  // The list may be the caller's.
      for (size_t i = 0; i < copy.size(); ++i) {
        c10::IValue element = copy.extract(i);
        substitute(element);
        copy.set(i, element);
      }
      value = copy;
    }
  }

 private:
  const at::Tensor& look_up(const at::Tensor& tensor, Substitution* level) const {
    if (level == nullptr) return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter)
    const c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    if (const auto found = level->substitutes.find(impl); found != level->substitutes.end()) {
      TORCH_CHECK(found->second != nullptr, op_.schema().name(),
                  " uses a tied tensor outside the "
                  "modules that hold it, so with tie_weights off it is unclear which value is "
                  "meant. Use scoped_swap.");
      const at::Tensor& substitute = *found->second;
      if (!c10::GradMode::is_enabled() && substitute.requires_grad() && !tensor.requires_grad()) {
        level->unrecorded.emplace(at::sequence_number::peek() - 1, impl);
      }
      return look_up(substitute, level->outer());
    }
    if (const auto found = level->scratch.find(impl); found != level->scratch.end()) {
      at::Tensor& copy = found->second;
      if (!copy.defined() && may_write(op_, index_)) copy = look_up(tensor, level->outer()).clone();
      if (copy.defined()) return copy;
    } else if (level->watched.contains(impl->unsafe_storage().unsafeGetStorageImpl())) {
      level->on_alias(tensor);
    }
    return look_up(tensor, level->outer());
  }

  const c10::OperatorHandle& op_;
  size_t index_;
};

void substitute_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard below(kKey);
  const size_t count = op.schema().arguments().size();
  for (size_t i = 0; i < count; ++i)
    Arguments(op, i).substitute((*stack)[stack->size() - count + i]);
  op.callBoxed(stack);
}

c10::impl::LocalDispatchKeySet with_key() {
  static const bool registered = [] {
    static absl::NoDestructor<torch::Library> library(torch::Library::IMPL, "_", kKey, __FILE__,
                                                      __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<substitute_and_call>());
    return true;
  }();
  static_cast<void>(registered);
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys.included_ = keys.included_.add(kKey);
  keys.excluded_ = keys.excluded_.remove(kKey);
  return keys;
}

}  // namespace

Substitution::Substitution() : outer_(innermost), keys_(with_key()) { innermost = this; }
Substitution::~Substitution() { innermost = outer_; }
Substitution* Substitution::current() { return innermost; }

}  // namespace torchtap::internal
