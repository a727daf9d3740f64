#include "torchtap/callbacks/loop/callback_list.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "torchtap/base/libtorch/module_access.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/base/messages.h"
#include "torchtap/callbacks/loop/internal/loop.h"

namespace torchtap {

using internal::Member;
using internal::Members;

std::string CallbackList::unused_name(const std::type_info& type) const {
  const std::vector<std::string> taken = names();
  std::string name = internal::class_name(type);
  for (int n = 2; std::ranges::count(taken, name) > 0; ++n) {
    name = c10::str(internal::class_name(type), "_", n);
  }
  return name;
}

std::shared_ptr<Member> CallbackList::find(const std::string& name) const {
  for (const auto& member : *list_->members) {
    if (member->name == name) return member;
  }
  TORCH_CHECK(false, "The list has no callback named '", name, "'. ",
              internal::nearest_names(name, names()));
}

void CallbackList::add(const std::string& name, std::shared_ptr<Callback> callback) {
  TORCH_CHECK(callback, "The callback '", name, "' is null.");
  for (const auto& member : *list_->members) {
    TORCH_CHECK(member->name != name, "There is already a callback named '", name, "'.");
    TORCH_CHECK(member->callback != callback, "That callback is already in the list, as '",
                member->name, "'.");
  }
  const int order = callback->order();
  const bool nests = callback->nests();
  const auto member = std::make_shared<Member>(Member{name, std::move(callback), order, nests});
  auto members = std::make_shared<Members>(*list_->members);
  members->insert(std::ranges::upper_bound(*members, order, {}, &Member::order), member);
  list_->members = std::move(members);
  if (list_->loop == nullptr) return;
  try {
    list_->loop->join(member);
  } catch (...) {
    remove(name);
    throw;
  }
}

Callback& CallbackList::at(const std::string& name) const { return *find(name)->callback; }

std::shared_ptr<Callback> CallbackList::remove(const std::string& name) {
  const std::shared_ptr<Member> member = find(name);
  auto members = std::make_shared<Members>(*list_->members);
  std::erase(*members, member);
  list_->members = std::move(members);
  member->removed = true;
  if (list_->loop != nullptr) list_->loop->leave(member);
  return member->callback;
}

std::vector<std::string> CallbackList::names() const {
  std::vector<std::string> names;
  for (const auto& member : *list_->members) names.push_back(member->name);
  return names;
}

std::vector<Callback::Suspension> CallbackList::suspend() {
  std::vector<Callback::Suspension> suspensions;
  for (const auto& member : *list_->members) suspensions.push_back(member->callback->suspend());
  return suspensions;
}

internal::RecordSetup& CallbackList::setup(const char* function) {
  TORCH_CHECK(list_->loop == nullptr, function, " must be called before the run starts.");
  return list_->setup;
}

void CallbackList::add_sink(std::shared_ptr<Sink> sink) {
  TORCH_CHECK(sink, "add_sink needs a sink.");
  setup("add_sink").sinks.push_back(std::move(sink));
}

void CallbackList::merge_across(std::shared_ptr<Reducer> ranks) {
  TORCH_CHECK(ranks, "merge_across needs ranks.");
  setup("merge_across").ranks = std::move(ranks);
}

void CallbackList::add_setting(const std::string& key, std::string value) {
  TORCH_CHECK(!absl::StripAsciiWhitespace(key).empty(), "The setting whose value is '", value,
              "' needs a key.");
  setup("set_setting").settings[key] = std::move(value);
}

void CallbackList::take_gradient_norm_every(int64_t batches) {
  TORCH_CHECK(batches >= 0, "The gradient norm cannot be taken every ", batches,
              " batches. Give 0 for never.");
  setup("take_gradient_norm_every").gradient_norm_every = batches;
}

Records CallbackList::records() const {
  TORCH_CHECK(list_->record, "There is no record yet: no run has started.");
  return list_->record->records();
}

std::function<Records()> CallbackList::records_later() const {
  return [weak = std::weak_ptr(list_)] { return CallbackList(std::shared_ptr(weak)).records(); };
}

RunScope CallbackList::run(torch::nn::Module& model, const RunOptions& options) {
  const std::shared_ptr<torch::nn::Module> unowned(std::shared_ptr<void>(), &model);
  return {std::make_shared<internal::Loop>(list_, unowned, options), internal::Level::kRun};
}

RunScope CallbackList::run(const NamedModels& models, const RunOptions& options) {
  return {std::make_shared<internal::Loop>(list_, internal::gather(models), options),
          internal::Level::kRun};
}

}  // namespace torchtap
