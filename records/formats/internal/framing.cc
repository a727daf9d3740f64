#include "torchtap/records/formats/internal/framing.h"

#include <array>
#include <bit>
#include <istream>

#include <c10/util/Exception.h>

#include "absl/crc/crc32c.h"

namespace torchtap::internal {
namespace {

template <size_t kSize>
std::array<char, kSize> little_endian(uint64_t value) {
  std::array<char, kSize> bytes = {};
  for (size_t i = 0; i < kSize; ++i) bytes[i] = static_cast<char>(value >> (8 * i));
  return bytes;
}

template <size_t kSize>
std::string_view view_of(const std::array<char, kSize>& bytes) {
  return {bytes.data(), kSize};
}

std::array<char, 4> checksum(std::string_view bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return little_endian<4>(std::rotr(crc, 15) + 0xa282ead8U);
}

bool read_exactly(std::istream& in, char* bytes, size_t size) {
  in.read(bytes, static_cast<std::streamsize>(size));
  TORCH_CHECK(!in.bad(), "Reading the record file failed.");
  return !in.fail();
}

}  // namespace

void append_frame(std::string_view payload, std::string& out) {
  TORCH_CHECK(payload.size() <= kMaxPayload, "One step's record is ", payload.size(),
              " bytes, and the limit is ", kMaxPayload, ". Select fewer modules.");
  const auto length = little_endian<8>(payload.size());
  out.append(view_of(length))
      .append(view_of(checksum(view_of(length))))
      .append(payload)
      .append(view_of(checksum(payload)));
}

FrameStatus read_frame(std::istream& in, std::string& payload) {
  std::array<char, 12> head = {};
  if (!read_exactly(in, head.data(), head.size()))
    return in.gcount() == 0 ? FrameStatus::kEnd : FrameStatus::kCutShort;
  const std::string_view length = view_of(head).substr(0, 8);
  if (view_of(head).substr(8) != view_of(checksum(length))) return FrameStatus::kBadLength;
  uint64_t size = 0;
  for (size_t i = length.size(); i-- > 0;) size = size << 8 | static_cast<uint8_t>(length[i]);
  if (size > kMaxPayload) return FrameStatus::kTooLong;
  payload.resize(size + 4);
  if (!read_exactly(in, payload.data(), payload.size())) return FrameStatus::kCutShort;
  const bool is_whole = payload.ends_with(view_of(checksum({payload.data(), size})));
  payload.resize(size);
  return is_whole ? FrameStatus::kOk : FrameStatus::kBadPayload;
}

}  // namespace torchtap::internal
