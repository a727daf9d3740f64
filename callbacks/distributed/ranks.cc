#include "torchtap/callbacks/distributed/ranks.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "absl/strings/str_split.h"
#include "torchtap/callbacks/distributed/internal/merger.h"

namespace torchtap {
namespace {

enum class Kind : int64_t { kStart, kStep, kMetrics, kFinish, kQuestion };

// What comes before the payload in each rank's buffer.
struct Envelope {
  Kind kind;
  int64_t step;
  Phase phase;
  int64_t interval;
  size_t size;
};

struct Message {
  Envelope envelope;
  std::string payload;
};

std::string describe(const Envelope& envelope) {
  if (envelope.kind == Kind::kStep)
    return c10::str("samples ", name_of(envelope.phase), " step ", envelope.step);
  if (envelope.kind == Kind::kQuestion) return "is at a checkpoint";
  // A rank that has ended serves those that still have metrics to merge.
  return envelope.kind == Kind::kStart ? "starts a run" : "has ended its run, or samples nothing";
}

std::string first_difference(const std::string& a, const std::string& b) {
  const std::vector<std::string> left = absl::StrSplit(a, '\n');
  const std::vector<std::string> right = absl::StrSplit(b, '\n');
  const auto [l, r] = std::ranges::mismatch(left, right);
  return c10::str("[", l == left.end() ? "no more modules" : *l, "] against [",
                  r == right.end() ? "no more modules" : *r, "]");
}

// Gloo's write to a dead rank raises SIGPIPE, which by default ends the process without a word.
// Unlike ignoring the signal, a handler does not pass on to the programs that this one starts.
void survive_broken_connections() {
  struct sigaction action = {};
  sigaction(SIGPIPE, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  action.sa_handler = [](int /*signal*/) {};
  action.sa_flags = SA_RESTART;
  sigaction(SIGPIPE, &action, nullptr);
}

class BackendRanks : public Reducer {
 public:
  BackendRanks(c10::intrusive_ptr<c10d::Backend> backend, c10::Device device)
      : backend_(std::move(backend)), device_(device) {}

  int rank() const override { return backend_->getRank(); }
  const void* group() const override { return backend_.get(); }

  int64_t start(const std::string& setup, int64_t first_step) override {
    const std::vector<Message> messages =
        exchange({Kind::kStart, first_step, Phase::kTrain, 0, setup.size()}, setup);
    for (size_t r = 0; r < messages.size(); ++r) {
      TORCH_CHECK(messages[r].payload == messages[0].payload, "Ranks 0 and ", r,
                  " do not record the same things: ",
                  first_difference(messages[0].payload, messages[r].payload),
                  ". Give every rank the same model and options.");
      first_step = std::max(first_step, messages[r].envelope.step);
    }
    return first_step;
  }

  Share reduce(const Share& share) override {
    const std::string payload = internal::pack(share.record) + internal::pack(share.metrics);
    internal::Merger merger;
    int64_t interval = 1;
    int rank = 0;
    for (const Message& message : exchange(
             {Kind::kStep, share.record.step, share.record.phase, share.interval, payload.size()},
             payload)) {
      merger.add(rank++, message.payload);
      interval = std::max(interval, message.envelope.interval);
    }
    return std::move(merger).finish(share.record, interval);
  }

  std::vector<MetricRecord> reduce_metrics(const std::vector<MetricRecord>& own) override {
    if (out_of_step_) return own;  // That has been reported.
    const std::string payload = internal::pack(own);
    internal::Merger merger;
    int rank = 0;
    for (const Message& message :
         exchange({Kind::kMetrics, 0, Phase::kTrain, 0, payload.size()}, payload)) {
      merger.add(rank++, message.payload);
    }
    return merger.metrics();
  }

  int64_t largest(const std::string& question, int64_t own) override {
    for (const Message& message :
         exchange({Kind::kQuestion, own, Phase::kTrain, 0, question.size()}, question)) {
      TORCH_CHECK(message.payload == question, "The ranks are out of step: this one asks ",
                  question, ", but another ", message.payload,
                  ". Give every rank the same batches and options.");
      own = std::max(own, message.envelope.step);
    }
    return own;
  }

  // A rank that samples one batch too many meets this, and not silence.
  void finish() override {
    const auto has_ended = [](const Message& message) {
      return message.envelope.kind == Kind::kFinish;
    };
    while (!out_of_step_ &&
           !std::ranges::all_of(exchange({Kind::kFinish, 0, Phase::kTrain, 0, 0}, ""), has_ended)) {
    }
  }

 private:
  std::vector<Message> gather(const Envelope& envelope, const std::string& payload) const {
    const at::Tensor own =
        at::zeros({static_cast<int64_t>(sizeof(Envelope) + capacity_)}, at::kByte);
    std::memcpy(own.data_ptr(), &envelope, sizeof(Envelope));
    payload.copy(static_cast<char*>(own.data_ptr()) + sizeof(Envelope), capacity_);
    std::vector<at::Tensor> input = {own.to(device_)};
    const at::Tensor all = input[0].new_empty({backend_->getSize(), own.numel()});
    std::vector<std::vector<at::Tensor>> output = {all.unbind()};
    try {
      backend_->allgather(output, input)->wait();
    } catch (const std::exception& error) {
      TORCH_CHECK(false, "Another rank has died or hangs, or the network has failed, while rank ",
                  rank(), " ", describe(envelope),
                  ". Start the job again. The backend says: ", error.what());
    }

    std::vector<Message> messages;
    for (const at::Tensor& row : all.cpu().unbind()) {
      const auto* bytes = static_cast<const char*>(row.const_data_ptr());
      Message& message = messages.emplace_back();
      std::memcpy(&message.envelope, bytes, sizeof(Envelope));
      message.payload.assign(bytes + sizeof(Envelope), std::min(message.envelope.size, capacity_));
    }
    return messages;
  }

  std::vector<Message> exchange(const Envelope& envelope, const std::string& payload) {
    TORCH_CHECK(!out_of_step_,
                "The ranks fell out of step earlier, so nothing more can be merged.");
    out_of_step_ = true;  // Until this exchange has worked.
    std::vector<Message> messages = gather(envelope, payload);
    size_t largest = 0;
    for (size_t r = 0; r < messages.size(); ++r) {
      const Envelope& theirs = messages[r].envelope;
      TORCH_CHECK(describe(theirs) == describe(messages[0].envelope),
                  "The ranks are out of step: rank 0 ", describe(messages[0].envelope),
                  ", but rank ", r, " ", describe(theirs),
                  ". Run the same batches on every rank, and suspend a recorder on all or none.");
      largest = std::max(largest, theirs.size);
    }
    if (largest > capacity_) {
      capacity_ = 2 * largest;
      messages = gather(envelope, payload);
    }
    out_of_step_ = false;
    return messages;
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  c10::Device device_;
  size_t capacity_ = 4096;
  bool out_of_step_ = false;
};

}  // namespace

std::shared_ptr<Reducer> ranks_of(const c10::intrusive_ptr<c10d::Backend>& backend,
                                  c10::Device device) {
  TORCH_CHECK(backend, "ranks_of needs a backend.");
  survive_broken_connections();
  return std::make_shared<BackendRanks>(backend, device);
}

}  // namespace torchtap
