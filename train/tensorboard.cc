// An event file is a sequence of TFRecords, each a protocol buffer of TensorFlow's type Event. The few
// fields used here take fewer lines to encode than the protobuf library would to link.
#include "weft/train/tensorboard.h"

#include <bit>

namespace weft::train {
namespace {

// Field numbers, from event.proto and summary.proto.
enum Event : uint8_t { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum Value : uint8_t { kTag = 1, kSimpleValue = 2 };
constexpr int kSummaryValue = 1;
constexpr int kSessionStatus = 1;
constexpr int kStatusStart = 1;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

template <class Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(int number, WireType type, const std::string& bytes) {
  return varint(number << 3 | type) + (type == kBytes ? varint(bytes.size()) : "") + bytes;
}

/// CRC-32C, rotated and offset as TFRecord asks.
std::string masked_crc(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
  }
  return little_endian(std::rotr(~crc, 15) + 0xA282EAD8);
}

std::string record(int64_t step, double seconds, const std::string& content) {
  // A field that is 0 is left out.
  const std::string event = field(kWallTime, kFixed64, little_endian(seconds)) +
                            (step == 0 ? "" : field(kStep, kVarint, varint(step))) + content;
  const std::string length = little_endian(uint64_t{event.size()});
  return length + masked_crc(length) + event + masked_crc(event);
}

}  // namespace

std::string event_file_header(int64_t first_step, double seconds_since_1970) {
  const std::string start = field(kSessionStatus, kVarint, varint(kStatusStart));
  return record(0, seconds_since_1970, field(kFileVersion, kBytes, "brain.Event:2")) +
         record(first_step, seconds_since_1970, field(kSessionLog, kBytes, start));
}

std::string scalar_event(int64_t step, double seconds_since_1970,
                         const std::vector<std::pair<std::string, double>>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += field(
        kSummaryValue, kBytes,
        field(kTag, kBytes, tag) + field(kSimpleValue, kFixed32, little_endian(static_cast<float>(value))));
  }
  return record(step, seconds_since_1970, field(kSummary, kBytes, summary));
}

}  // namespace weft::train
