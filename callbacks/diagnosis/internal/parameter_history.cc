#include "torchtap/callbacks/diagnosis/internal/parameter_history.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "torchtap/base/libtorch/graph_observers.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/callbacks/diagnosis/median.h"
#include "torchtap/records/stats/collector.h"
#include "torchtap/records/stats/summarize.h"

namespace torchtap::internal {
namespace {

constexpr size_t kMatricesFollowed = 8;
constexpr int64_t kElementsFollowed = 1024;

double norm_of(const TensorStats& stats) { return stats.all_finite() ? stats.l2 : HUGE_VAL; }

bool has_values(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.numel() > 0 && tensor.is_floating_point();
}

}  // namespace

size_t ParameterHistory::index_of(const at::Tensor& tensor) {
  const auto [entry, is_new] = indices_.try_emplace(tensor.unsafeGetTensorImpl(), tensors_.size());
  if (is_new) {
    tensors_.push_back(tensor);
    evidence_.parameters.emplace_back();
    arrivals_.emplace_back();
  }
  return entry->second;
}

void ParameterHistory::list(const TracedModel& model, const Context& context) {
  std::vector<ParameterFacts>& all = evidence_.parameters;
  for (ParameterFacts& facts : all) {
    facts.is_in_model = false;
    facts.optimizer = -1;
    facts.times_in_optimizer = facts.times_in_model = 0;
  }
  for (size_t node = 0; node < model.modules.size(); ++node) {
    for (const auto& item : parameters_of(*model.snapshot.modules[node])) {
      if (!item->defined()) continue;
      const size_t index = index_of(item.value());
      ++all[index].times_in_model;
      if (std::exchange(all[index].is_in_model, true)) continue;
      const Place& place = all[index].place = model.modules[node].place;
      all[index].name = absl::StrCat(place.module, node == 0 ? "" : ".", item.key());
    }
  }
  std::vector<double> rates;
  for (int i = 0; std::cmp_less(i, context.optimizers().size()); ++i) {
    read_rates(*context.optimizers()[i].value, rates);
    int group = 0;
    for (const std::vector<at::Tensor>* tensors : groups_of(*context.optimizers()[i].value)) {
      for (const at::Tensor& tensor : *tensors) {
        if (!tensor.defined()) continue;
        const size_t index = index_of(tensor);
        ParameterFacts& facts = all[index];
        facts.times_in_optimizer += facts.optimizer < 0 || facts.optimizer == i ? 1 : 0;
        if (facts.optimizer >= 0) continue;
        facts.optimizer = i;
        facts.group = group;
        if (!rates.empty()) facts.rate = rates[group];
        if (facts.is_in_model) continue;
        facts.place = model.modules[0].place;
        facts.name = absl::StrCat("[", absl::StrJoin(tensor.sizes(), ", "), "]");
      }
      ++group;
    }
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (tensors_[i].defined() && !all[i].is_in_model && all[i].optimizer < 0) {
      indices_.erase(std::exchange(tensors_[i], {}).unsafeGetTensorImpl());
      tracks_.erase(i);
    }
    all[i].is_trainable = has_values(tensors_[i]) && tensors_[i].requires_grad();
    if (all[i].is_trainable) all[i].dimensions = tensors_[i].dim();
  }
}

void ParameterHistory::note_values(size_t index, const TensorStats& values) {
  ParameterFacts& facts = evidence_.parameters[index];
  const TensorStats& old = facts.values;
  facts.has_just_changed = facts.exams > 0 && (values.mean != old.mean || values.l2 != old.l2 ||
                                               values.min != old.min || values.max != old.max);
  facts.changes += facts.has_just_changed ? 1 : 0;
  facts.values = values;
}

void ParameterHistory::look_once_more() {
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const ParameterFacts& facts = evidence_.parameters[i];
    if (facts.is_trainable && facts.changes == 0 && has_values(tensors_[i]))
      note_values(i, summarize(tensors_[i]));
  }
}

void ParameterHistory::follow(Exam& exam, size_t index) {
  const at::Tensor now = some_elements(tensors_[index], kElementsFollowed);
  const std::scoped_lock lock(mutex_);
  Track& track = tracks_[index];
  const at::Tensor gradient = std::exchange(track.gradient, {});
  if (!track.first.defined() || track.first.sizes() != now.sizes() ||
      track.first.device() != now.device()) {
    track = {now, now};
  } else {
    const auto note = [this, index](std::vector<double>& into, const TensorStats& change,
                                    double size) {
      if (size > 0 && evidence_.parameters[index].gradients > 0)
        into.push_back(norm_of(change) / size);
    };
    const at::Tensor update = now.sub(std::exchange(track.latest, now));
    if (gradient.defined() && gradient.sizes() == update.sizes() &&
        gradient.device() == update.device()) {
      exam.measure("uphill", update.mul(gradient).sign(), [this](const TensorStats& signs) {
        const auto moved = static_cast<double>(signs.finite() - signs.zeros);
        if (moved > 0)
          uphills_.push_back((1 + (signs.mean * static_cast<double>(signs.finite()) / moved)) / 2);
      });
    }
    exam.measure("update", update, [this, index, note](const TensorStats& change) {
      const Track& own = tracks_[index];
      note(own.first_norm > 0 ? updates_ : updates_from_zero_, change, own.latest_norm);
    });
    exam.measure("drift", now.sub(track.first), [this, index, note](const TensorStats& change) {
      note(drifts_, change, tracks_[index].first_norm);
    });
  }
  exam.measure("norm", now,
               [this, index, is_first = now.is_same(track.first)](const TensorStats& stats) {
                 tracks_[index].latest_norm = stats.l2;
                 if (is_first) tracks_[index].first_norm = stats.l2;
               });
}

void ParameterHistory::measure_gradient(Exam& exam, size_t index, const at::Tensor& gradient,
                                        const at::Tensor& older) {
  exam.measure(absl::StrCat("gradient", index), gradient, [this, index](const TensorStats& stats) {
    ++arrivals_[index].all;
    if (stats.zeros == stats.count) return;
    ++arrivals_[index].nonzero;
    evidence_.parameters[index].gradient_norm = stats.l2;
  });
  {
    const std::scoped_lock lock(mutex_);
    // The same elements are picked only from the same layout.
    if (const auto track = tracks_.find(index); track != tracks_.end() && is_plain(gradient) &&
                                                !is_capturing(gradient.device()) &&
                                                gradient.strides() == tensors_[index].strides())
      track->second.gradient = some_elements(gradient, kElementsFollowed);
  }
  if (!older.defined()) return;
  exam.measure(absl::StrCat("older", index), older, [this, index](const TensorStats& stats) {
    arrivals_[index].on_older += stats.zeros == stats.count ? 0 : 1;
  });
}

std::shared_ptr<void> ParameterHistory::examine(const std::shared_ptr<Exam>& exam, bool has_ranks) {
  const auto observers = std::make_shared<std::vector<std::shared_ptr<void>>>();
  std::vector<size_t> matrices;
  std::vector<size_t> others;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const ParameterFacts& facts = evidence_.parameters[i];
    if (!facts.is_trainable) continue;
    const at::Tensor& tensor = tensors_[i];
    exam->measure("values", tensor, [this, i](const TensorStats& values) {
      note_values(i, values);
      ++evidence_.parameters[i].exams;
    });
    if (has_ranks) {
      const at::ScalarType wide = c10::promoteTypes(tensor.scalar_type(), at::kFloat);
      exam->measure("sum", tensor.detach().sum(wide), [this, i](const TensorStats& sums) {
        ParameterFacts& own = evidence_.parameters[i];
        own.gap = sums.max - sums.min;
        own.spread = own.gap > 0 ? own.gap / own.values.l2 : 0;
      });
    }
    if (facts.optimizer >= 0) (tensor.dim() >= 2 ? matrices : others).push_back(i);
    // Only a live exam calls back, and its checker outlives it.
    observers->push_back(before_accumulation(
        tensor,
        [this, i, weak = std::weak_ptr(exam)](const at::Tensor& gradient, const at::Tensor& older) {
          if (const std::shared_ptr<Exam> live = weak.lock())
            measure_gradient(*live, i, gradient, older);
        }));
  }
  if (matrices.empty()) matrices = others;
  for (size_t i = 0; i < matrices.size(); i += 1 + (matrices.size() / (kMatricesFollowed + 1)))
    follow(*exam, matrices[i]);
  return observers;
}

void ParameterHistory::end_results(int64_t batches_since_last) {
  for (size_t i = 0; i < arrivals_.size(); ++i) {
    ParameterFacts& facts = evidence_.parameters[i];
    const auto [all, nonzero, on_older] = arrivals_[i];
    facts.gradients += all > 0 ? 1 : 0;
    facts.nonzero_gradients += nonzero > 0 ? 1 : 0;
    facts.is_piled_up = all > 0 && on_older == all;
  }
  const auto batches = static_cast<double>(std::max<int64_t>(batches_since_last, 1));
  // Any step is large against a matrix that has started at 0. So those count only by themselves,
  // and only if they grow by leaps.
  constexpr double kLeap = 10;
  if (updates_.empty() && median(updates_from_zero_) > kLeap * batches)
    updates_ = updates_from_zero_;
  evidence_.update = median(updates_) / batches;
  evidence_.drift = median(drifts_);
  evidence_.uphill =
      batches_since_last == 1 && !uphills_.empty() ? std::optional(median(uphills_)) : std::nullopt;
  uphills_.clear();
  arrivals_.assign(tensors_.size(), {});
  updates_.clear();
  updates_from_zero_.clear();
  drifts_.clear();
}

}  // namespace torchtap::internal
