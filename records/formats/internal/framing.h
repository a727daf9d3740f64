// TFRecord framing: the length, a checksum of the length, the payload, a checksum of the payload.

#ifndef TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAMING_H_
#define TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAMING_H_

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

namespace torchtap::internal {

inline constexpr size_t kMaxPayload = size_t{64} << 20;
inline constexpr size_t kFrameOverhead = 16;

void append_frame(std::string_view payload, std::string& out);

enum class FrameStatus : uint8_t { kOk, kEnd, kCutShort, kBadLength, kTooLong, kBadPayload };

FrameStatus read_frame(std::istream& in, std::string& payload);

}  // namespace torchtap::internal

#endif  // TORCHTAP_RECORDS_FORMATS_INTERNAL_FRAMING_H_
