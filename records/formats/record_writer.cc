#include "torchtap/records/formats/record_writer.h"

#include <fstream>
#include <optional>
#include <utility>
#include <vector>

#include <c10/util/Exception.h>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/overload.h"
#include "torchtap/base/messages.h"
#include "torchtap/records/formats/codec.h"
#include "torchtap/records/formats/internal/frame_file.h"
#include "torchtap/records/formats/internal/framing.h"
#include "torchtap/records/formats/record_reader.h"

namespace torchtap {
namespace {

struct OldFile {
  bool is_blank = false;     // No run has got as far as writing to it.
  std::string problem = {};  // Why it cannot be continued.
  uint64_t whole_bytes = 0;
  int64_t next_step = 0;
};

// Whether the file holds a start of this model's header and nothing else, as after an early kill.
bool is_torn_header(const std::filesystem::path& path, uint64_t size, const ModuleTree& tree) {
  std::string frame;
  internal::append_frame(internal::encode(tree), frame);
  if (size >= frame.size()) return false;
  std::string start(size, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), static_cast<std::streamsize>(size));
  return frame.starts_with(start);
}

// It reads to the end only if the file is to be continued.
OldFile inspect(const std::filesystem::path& path, uint64_t size, const ModuleTree& tree,
                bool continues) {
  if (is_torn_header(path, size, tree)) return {.is_blank = true};
  try {
    RecordReader reader(path);
    if (!reader.next_entry() && !reader.damage() && reader.settings().empty())
      return {.is_blank = true};
    while (continues && reader.next_entry()) {
    }
    const std::optional<Damage>& damage = reader.damage();
    if (damage && (!damage->is_torn_end || damage->offset == 0))
      return {.problem = damage->message};
    if (continues && reader.tree().nodes != tree.nodes)
      return {.problem = c10::str(path, " records a different model.")};
    return {.whole_bytes = damage ? damage->offset : size, .next_step = reader.next_step()};
  } catch (const c10::Error&) {
    return {.problem = internal::current_error()};
  }
}

}  // namespace

StepRecord internal::gap_in_record(int64_t first_step, int64_t last_step) {
  const std::string message = c10::str("Records of the steps from ", first_step, " to ", last_step,
                                       " are missing, because the file could not be written.");
  return {.step = last_step,
          .findings = {{.kind = kNotRecorded,
                        .path = "",
                        .step = first_step,
                        .message = message,
                        .certainty = Certainty::kCertain}}};
}

RecordWriter::RecordWriter(std::filesystem::path path, const WriterOptions& options)
    : path_(std::move(path)), options_(options) {}

RecordWriter::~RecordWriter() = default;

void RecordWriter::open() {
  file_ = internal::FrameFile::open(path_, options_, [](int64_t first, int64_t last) {
    return internal::encode(internal::gap_in_record(first, last));
  });
}

int64_t RecordWriter::start(const ModuleTree& tree) {
  path_ = std::filesystem::absolute(path_);  // The program may change its working folder.
  open();
  has_begun_ = has_failed_ = false;
  // Another writer has had the file since this one's last run.
  is_foreign_ = size_left_ && size_left_ != file_->size();
  if (is_foreign_) runs_.forget();
  return runs_.start(tree);
}

// See Note [A folder that is used again].
void RecordWriter::begin(int64_t step) {
  const bool continues = runs_.continues_at(step) && !is_foreign_;
  const OldFile old = inspect(path_, file_->size(), runs_.tree(), continues);
  if (continues && !old.is_blank && old.problem.empty()) {
    file_->truncate(old.whole_bytes);
    if (step < old.next_step) remove_from(step);
  } else {
    if (!old.is_blank) {
      internal::set_record_aside(path_, old.problem);
      file_ = nullptr;
      open();
    }
    file_->truncate(0);
    file_->append([header = internal::encode(runs_.tree())] { return header; });
    file_->flush();
  }
  has_begun_ = true;
}

internal::FrameFile& RecordWriter::file() {
  TORCH_CHECK(file_, "The RecordWriter for ", path_, " has not been started.");
  if (!has_begun_) begin(runs_.next_step());
  return *file_;
}

void RecordWriter::rewind(int64_t step) {
  if (file_ && !has_begun_) return begin(step);
  file().flush();
  remove_from(step);
}

void RecordWriter::remove_from(int64_t step) {
  const auto is_old = absl::Overload{
      [&](const StepRecord& record) { return is_replaced(record.step, record.phase, step); },
      [&](const MetricRecord& record) { return is_replaced(record.step, record.phase, step); },
      [&](const internal::RunEnd& end) { return end.next_step > step; },
      [](const auto& /*other*/) { return false; }};
  // Metrics may be written late, so a few frames after the cut belong before it.
  std::vector<std::string> late;
  std::optional<uint64_t> cut;
  std::ifstream in(path_, std::ios::binary);
  uint64_t offset = 0;
  for (std::string payload; internal::read_frame(in, payload) == internal::FrameStatus::kOk;
       offset += payload.size() + internal::kFrameOverhead) {
    if (std::visit(is_old, internal::decode(payload, runs_.tree().nodes.size()))) {
      cut = cut.value_or(offset);
    } else if (cut) {
      late.push_back(payload);
    }
  }
  file_->truncate(cut.value_or(offset));
  late.push_back(internal::encode(internal::RunEnd{step}));
  for (std::string& payload : late)
    file_->append([payload = std::move(payload)] { return payload; });
  file_->flush();
}

void RecordWriter::write_settings(const RunSettings& settings) {
  file().append([settings] { return internal::encode(settings); });
}

void RecordWriter::write(std::shared_ptr<const StepRecord> record) {
  file().append([record] { return internal::encode(*record); }, record->step);
}

void RecordWriter::write_metrics(const std::shared_ptr<const MetricRecord>& record) {
  file().append([record] { return internal::encode(*record); }, record->step);
}

void RecordWriter::flush() {
  if (file_) file_->flush();
}

std::function<void()> RecordWriter::barrier() { return file().barrier(); }

double RecordWriter::thread_seconds() { return file_ ? file_->thread_seconds() : 0; }

void RecordWriter::finish(int64_t next_step) {
  const absl::Cleanup close = [this] { file_ = nullptr; };
  // A run that has written nothing leaves the earlier record where it is.
  if (!file_ || file_->is_inherited() || (!has_begun_ && file_->size() > 0)) return;
  file().append([end = internal::RunEnd{next_step, has_failed_}] { return internal::encode(end); });
  file_->flush();
  size_left_ = file_->size();
  runs_.finish(next_step);
}

}  // namespace torchtap
