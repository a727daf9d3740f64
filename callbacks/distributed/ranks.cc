#include "torchtap/callbacks/distributed/ranks.h"

#include <algorithm>
#include <csignal>
#include <string>
#include <utility>
#include <vector>

#include <ATen/DeviceAccelerator.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "absl/strings/str_split.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "torchtap/callbacks/distributed/internal/merger.h"
#include "torchtap/callbacks/distributed/message.pb.h"
#include "torchtap/records/formats/codec.h"

namespace torchtap {
namespace {

using proto::RankMessage;

// A rank that has ended its run goes on answering those that only have metrics to merge.
constexpr const char* kWithoutSamples = "has ended its run, or samples nothing";

RankMessage message_with(const std::string& activity, const std::string& text = "",
                         int64_t number = 0) {
  RankMessage message;
  message.set_activity(activity);
  message.set_text(text);
  message.set_number(number);
  return message;
}

RankMessage to_message(const Reducer::Results& results) {
  RankMessage message = message_with(kWithoutSamples);
  for (const Reducer::Share& share : results.samples) {
    RankMessage::Sample& sample = *message.add_samples();
    sample.set_record(internal::encode(share.record));
    sample.set_interval(share.interval);
  }
  if (!results.samples.empty()) {
    const StepRecord& first = results.samples[0].record;
    message.set_activity(c10::str("samples ", name_of(first.phase), " step ", first.step, " for ",
                                  results.samples.size(), " of its callbacks"));
  }
  for (const MetricRecord& record : results.metrics) message.add_metrics(internal::encode(record));
  message.set_is_from_device(results.is_from_device);
  return message;
}

Reducer::Results from_message(const RankMessage& message) {
  Reducer::Results results = {.is_from_device = message.is_from_device()};
  for (const RankMessage::Sample& sample : message.samples()) {
    results.samples.push_back(
        {std::get<StepRecord>(internal::decode(sample.record(), SIZE_MAX)), sample.interval()});
  }
  for (const std::string& record : message.metrics())
    results.metrics.push_back(std::get<MetricRecord>(internal::decode(record, SIZE_MAX)));
  return results;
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

  int64_t start(const std::string& setup, int64_t first_step) override {
    const std::vector<RankMessage> all = exchange(message_with("starts a run", setup, first_step));
    for (size_t r = 0; r < all.size(); ++r) {
      TORCH_CHECK(
          all[r].text() == all[0].text(), "Ranks 0 and ", r,
          " do not record the same things: ", first_difference(all[0].text(), all[r].text()),
          ". Give every rank the same model and options.");
      first_step = std::max(first_step, all[r].number());
    }
    return first_step;
  }

  Results reduce(const Results& own) override {
    if (out_of_step_ && own.samples.empty()) return own;  // That has been reported.
    std::vector<Results> of_ranks;
    for (const RankMessage& message : exchange(to_message(own)))
      of_ranks.push_back(from_message(message));
    return internal::merge_results(of_ranks);
  }

  int64_t largest(const std::string& question, int64_t own) override {
    for (const RankMessage& message : exchange(message_with("is at a checkpoint", question, own))) {
      TORCH_CHECK(message.text() == question, "The ranks are out of step: this one asks ", question,
                  ", but another ", message.text(),
                  ". Give every rank the same batches and options.");
      own = std::max(own, message.number());
    }
    return own;
  }

  // A rank that samples one batch too many meets this, and not silence.
  void finish() override {
    RankMessage message = message_with(kWithoutSamples);
    message.set_has_ended(true);
    while (!out_of_step_ && !std::ranges::all_of(exchange(message), &RankMessage::has_ended)) {
    }
  }

 private:
  // One row of `capacity_` bytes from each rank. A row holds as much of its text as fits.
  at::Tensor gather(const std::string& text, const std::string& activity) const {
    // On the training's stream, each copy would wait for all the kernels before it.
    c10::OptionalStreamGuard aside;
    if (at::accelerator::isAccelerator(device_.type()))
      aside.reset_stream(
          c10::impl::VirtualGuardImpl(device_.type()).getStreamFromGlobalPool(device_));
    const at::Tensor own = at::zeros({capacity_}, at::kByte);
    text.copy(static_cast<char*>(own.data_ptr()), capacity_);
    std::vector<at::Tensor> input = {own.to(device_)};
    const at::Tensor all = input[0].new_empty({backend_->getSize(), capacity_});
    std::vector<std::vector<at::Tensor>> output = {all.unbind()};
    try {
      backend_->allgather(output, input)->wait();
    } catch (const std::exception& error) {
      TORCH_CHECK(false, "Another rank has died or hangs, or the network has failed, while rank ",
                  rank(), " ", activity, ". Start the job again. The backend says: ", error.what());
    }
    return all.cpu();
  }

  // Each row starts with the size of its message. If one did not fit, all ranks see that, and
  // gather again with more room.
  std::vector<RankMessage> gather(const RankMessage& own) {
    std::string text;
    {
      google::protobuf::io::StringOutputStream bytes(&text);
      google::protobuf::io::CodedOutputStream out(&bytes);
      out.WriteVarint32(own.ByteSizeLong());
      own.SerializeWithCachedSizes(&out);
    }
    std::vector<RankMessage> messages;
    int64_t needed = 0;
    for (const at::Tensor& row : gather(text, own.activity()).unbind()) {
      const auto* bytes = row.const_data_ptr<uint8_t>();
      google::protobuf::io::CodedInputStream in(bytes, static_cast<int>(capacity_));
      uint32_t size = 0;
      const bool has_size = in.ReadVarint32(&size);
      needed = std::max(needed, int64_t{size} + in.CurrentPosition());
      TORCH_CHECK(has_size && (needed > capacity_ ||
                               messages.emplace_back().ParseFromArray(bytes + in.CurrentPosition(),
                                                                      static_cast<int>(size))),
                  "Another rank has sent something that is not torchtap's. Give ranks_of a backend "
                  "that nothing else uses at the same time.");
    }
    if (needed <= capacity_) return messages;
    capacity_ = 2 * needed;
    return gather(own);
  }

  std::vector<RankMessage> exchange(const RankMessage& own) {
    TORCH_CHECK(!out_of_step_,
                "The ranks fell out of step earlier, so nothing more can be merged.");
    out_of_step_ = true;  // Until this exchange has worked.
    std::vector<RankMessage> all = gather(own);
    for (size_t r = 0; r < all.size(); ++r) {
      TORCH_CHECK(all[r].activity() == all[0].activity(), "The ranks are out of step: rank 0 ",
                  all[0].activity(), ", but rank ", r, " ", all[r].activity(),
                  ". Run the same batches on every rank, and suspend a recorder on all or none.");
    }
    out_of_step_ = false;
    return all;
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  c10::Device device_;
  int64_t capacity_ = 4096;
  bool out_of_step_ = false;
};

}  // namespace

std::shared_ptr<Reducer> ranks_of(const c10::intrusive_ptr<c10d::Backend>& backend,
                                  c10::Device device) {
  TORCH_CHECK(backend, "ranks_of needs a backend.");
  if (device.is_cpu() && backend->getBackendName() == "nccl")
    device = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
  survive_broken_connections();
  return std::make_shared<BackendRanks>(backend, device);
}

}  // namespace torchtap
