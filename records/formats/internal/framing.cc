#include "torchtap/records/formats/internal/framing.h"

#include <bit>
#include <istream>

#include <c10/util/Exception.h>

#include "absl/crc/crc32c.h"

namespace torchtap::internal {
namespace {

std::string little_endian(uint64_t value, size_t size) {
  std::string bytes;
  for (; bytes.size() < size; value >>= 8) bytes += static_cast<char>(value & 0xff);
  return bytes;
}

std::string checksum(std::string_view bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return little_endian(std::rotr(crc, 15) + 0xa282ead8U, 4);
}

bool read_exactly(std::istream& in, size_t size, std::string& bytes) {
  bytes.resize(size);
  in.read(bytes.data(), static_cast<std::streamsize>(size));
  TORCH_CHECK(!in.bad(), "Reading the record file failed.");
  return !in.fail();
}

}  // namespace

void append_frame(std::string_view payload, std::string& out) {
  TORCH_CHECK(payload.size() <= kMaxPayload, "One step's record is ", payload.size(),
              " bytes, and the limit is ", kMaxPayload, ". Select fewer modules.");
  const std::string length = little_endian(payload.size(), 8);
  out.append(length).append(checksum(length)).append(payload).append(checksum(payload));
}

FrameStatus read_frame(std::istream& in, std::string& payload) {
  std::string length;
  std::string sum;
  if (!read_exactly(in, 8, length))
    return in.gcount() == 0 ? FrameStatus::kEnd : FrameStatus::kCutShort;
  if (!read_exactly(in, 4, sum)) return FrameStatus::kCutShort;
  if (sum != checksum(length)) return FrameStatus::kBadLength;
  uint64_t size = 0;
  for (size_t i = length.size(); i-- > 0;) size = size << 8 | static_cast<uint8_t>(length[i]);
  if (size > kMaxPayload) return FrameStatus::kTooLong;
  if (!read_exactly(in, size, payload) || !read_exactly(in, 4, sum)) return FrameStatus::kCutShort;
  return sum == checksum(payload) ? FrameStatus::kOk : FrameStatus::kBadPayload;
}

}  // namespace torchtap::internal
