#include "torchtap/callbacks/recorders/layer_memory.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <ostream>

#include "absl/strings/str_format.h"
#include "torchtap/base/libtorch/saved_tensors.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/base/text_table.h"
#include "torchtap/hooks/intercept/call_state.h"
#include "torchtap/hooks/register.h"

namespace torchtap {
namespace {

constexpr const char* kSavedBytes = "saved_bytes";

int64_t bytes_in(const std::vector<at::Tensor>& tensors) {
  absl::flat_hash_set<const c10::TensorImpl*> seen;
  size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || !seen.insert(tensor.unsafeGetTensorImpl()).second) continue;
    if (tensor.is_sparse()) bytes += tensor._values().nbytes() + tensor._indices().nbytes();
    if (tensor.layout() == at::kStrided) bytes += tensor.nbytes();
  }
  return static_cast<int64_t>(bytes);
}

std::string in_units(double bytes) {
  if (bytes < 1e3) return absl::StrFormat("%.0f B", bytes);
  if (bytes < 1e6) return absl::StrFormat("%.1f kB", bytes / 1e3);
  return bytes < 1e9 ? absl::StrFormat("%.1f MB", bytes / 1e6)
                     : absl::StrFormat("%.2f GB", bytes / 1e9);
}

}  // namespace

struct LayerMemory::Counting {
  std::shared_ptr<internal::SavedBytes> get() {
    const std::scoped_lock lock(mutex);
    return counter;
  }
  void set(std::shared_ptr<internal::SavedBytes> next) {
    const std::scoped_lock lock(mutex);
    counter = std::move(next);
  }

  std::mutex mutex;
  std::shared_ptr<internal::SavedBytes> counter;  // Of the open sample.
};

HookHandle LayerMemory::attach(const Selection& chosen) {
  counting_ = std::make_shared<Counting>();
  auto count = [counting = counting_, probe = probe()](Call& call) {
    if (const auto counter = probe.sample() ? counting->get() : nullptr)
      call.frame().lasting_state().set_number(counting.get(),
                                              static_cast<int64_t>(counter->count_from_here()));
  };
  HookHandle hooks =
      on_each(chosen, register_forward_pre_hook, [&](size_t /*node*/) { return count; });
  return std::move(hooks) + on_each(chosen, register_forward_hook, [&](size_t node) {
           return [counting = counting_, probe = probe(), node](Call& call) {
             const std::optional<int64_t> mark =
                 call.frame().lasting_state().number(counting.get());
             const std::shared_ptr<Sample> into = probe.sample();
             const auto counter = counting->get();
             if (!mark || !into || !counter) return;
             const auto [index, is_repeat] = into->number(node, call);
             if (is_repeat) return;
             into->add_scalar(
                 {node, Direction::kForward, 0, static_cast<int32_t>(index), kSavedBytes},
                 static_cast<double>(counter->since(*mark)));
           };
         });
}

void LayerMemory::begin_sample() {
  const auto counter = std::make_shared<internal::SavedBytes>(context().model());
  counter->count_from_here();
  counting_->set(counter);
}

void LayerMemory::before_backward(Context& /*context*/) {
  if (const auto counter = counting_->get())
    totals_.saved = std::max(totals_.saved, counter->since(0));
}

void LayerMemory::after_backward(Context& /*context*/) {
  if (counting_->get()) note_totals();
}

void LayerMemory::end_sample() {
  counting_->set(nullptr);
  note_totals();
}

void LayerMemory::note_totals() {
  std::vector<at::Tensor> parameters = internal::all_parameters(context().model());
  for (const at::Tensor& each : context().parameters()) parameters.push_back(each);
  std::vector<at::Tensor> gradients;
  for (const at::Tensor& each : parameters) {
    if (each.is_leaf()) gradients.push_back(each.grad());
  }
  std::vector<at::Tensor> state;
  for (const auto& each : context().optimizers()) internal::append_state(*each.value, state);
  totals_.parameters = std::max(totals_.parameters, bytes_in(parameters));
  totals_.gradients = std::max(totals_.gradients, bytes_in(gradients));
  totals_.optimizer_state = std::max(totals_.optimizer_state, bytes_in(state));
}

std::vector<LayerCost> LayerMemory::table() const {
  return internal::rank_layers(*this, kSavedBytes, {Direction::kForward});
}

std::ostream& operator<<(std::ostream& stream, const LayerMemory& memory) {
  const auto of = [](int64_t bytes) { return in_units(static_cast<double>(bytes)); };
  const LayerMemory::Totals& totals = memory.totals();
  stream << internal::TextTable{{{"saved for backward", of(totals.saved)},
                                 {"parameters", of(totals.parameters)},
                                 {"gradients", of(totals.gradients)},
                                 {"optimizer state", of(totals.optimizer_state)}},
                                1,
                                2};
  internal::TextTable layers = {{{"path", "type", "saved by itself", "with children"}}, 2, 4};
  for (const auto& [path, type, total, self] : memory.table())
    layers.rows.push_back({path.empty() ? "(root)" : path, type, in_units(self), in_units(total)});
  return stream << "\n" << layers;
}

}  // namespace torchtap
