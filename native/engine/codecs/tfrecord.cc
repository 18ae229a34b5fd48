#include "engine/codecs/tfrecord.h"

#include <optional>

#include "engine/codecs/checksum.h"
#include "engine/limits.h"

namespace dlio {
namespace {

constexpr int64_t kFrameHeadBytes = 12, kFrameTailBytes = 4;

uint32_t masked_crc(Bytes bytes) {
  const uint32_t crc = crc32c(bytes);
  return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

uint64_t take_varint(Bytes& bytes) {
  uint64_t value = 0;
  for (int i = 0; i < 10 && i < bytes.size; ++i) {
    value |= uint64_t{bytes[i] & 0x7Fu} << 7 * i;
    if (bytes[i] < 0x80) {
      bytes = bytes.from(i + 1);
      return value;
    }
  }
  fail("a record is not a valid tf.train.Example");
}

// Calls visit(number, payload) for each field of a protobuf message. Packed and single numbers look alike to it.
template <class Visit>
void for_each_field(Bytes message, const Visit& visit) {
  enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  while (!message.empty()) {
    const uint64_t tag = take_varint(message);
    const int wire = tag & 7;
    int64_t size = wire == kFixed64 ? 8 : wire == kFixed32 ? 4 : -1;
    if (wire == kDelimited) size = take_varint(message);
    if (wire == kVarint) {
      Bytes rest = message;
      take_varint(rest);
      size = message.size - rest.size;
    }
    if (size < 0 || size > message.size) fail("a record is not a valid tf.train.Example");
    visit(tag >> 3, message.slice(0, size));
    message = message.from(size);
  }
}

Feature parse_feature(Bytes message, const std::string& key) {
  enum Kind { kBytesList = 1, kFloatList, kInt64List };
  Feature feature;
  int strings = 0;
  for_each_field(message, [&](uint64_t kind, Bytes list) {
    if (kind < kBytesList || kind > kInt64List) return;
    const DType dtype = kind == kBytesList ? kUint8 : kind == kFloatList ? kFloat32 : kInt64;
    if (dtype != feature.dtype) feature = {dtype, {}, {}}, strings = 0;  // the kinds are a oneof: the last counts
    for_each_field(list, [&](uint64_t number, Bytes values) {
      if (number != 1) return;
      if (kind == kBytesList) ++strings, feature.string = values;
      if (kind == kFloatList) feature.numbers.insert(feature.numbers.end(), values.begin(), values.end());
      while (kind == kInt64List && !values.empty()) {
        feature.numbers.resize(checked_extent(feature.numbers.size() + 8));
        store(&*(feature.numbers.end() - 8), take_varint(values));
      }
    });
  });
  if (feature.dtype == kUint8 && strings != 1) fail("the feature ", key, " holds ", strings, " strings, not one");
  if (feature.bytes().size % feature.dtype.size) fail("a record is not a valid tf.train.Example");
  return feature;
}

}  // namespace

Bytes unframe_record(Bytes frame, bool checksum) {
  const int64_t room = frame.size - kFrameHeadBytes - kFrameTailBytes;
  if (room < 0) fail("a record is truncated");
  const bool length_is_sound = masked_crc(frame.slice(0, 8)) == little_endian<uint32_t>(frame, 8);
  if (checksum && !length_is_sound) fail("a record's length fails its checksum");
  const uint64_t length = little_endian<uint64_t>(frame, 0);
  if (length > uint64_t(room)) fail("a record is truncated");
  if (length < uint64_t(room)) {
    fail("it holds more records than were declared. Correct num_samples_per_file, or the file's index");
  }
  const Bytes record = frame.slice(kFrameHeadBytes, room);
  if (checksum && masked_crc(record) != little_endian<uint32_t>(frame, kFrameHeadBytes + room)) {
    fail("a record fails its checksum");
  }
  return record;
}

Feature find_feature(Bytes example, const std::string& key) {
  std::optional<Bytes> found;
  for_each_field(example, [&](uint64_t part, Bytes features) {
    if (part != 1) return;
    for_each_field(features, [&](uint64_t member, Bytes entry) {
      if (member != 1) return;
      Bytes name, value;
      for_each_field(entry, [&](uint64_t number, Bytes field) {
        if (number == 1) name = field;
        if (number == 2) value = field;
      });
      if (as_text(name) == key) found = value;
    });
  });
  if (!found) fail("a record has no feature ", key);
  return parse_feature(*found, key);
}

Array find_array(Bytes example, const std::string& key, DType dtype) {
  if (as_text(find_feature(example, key + "/dtype").string) != dtype.name()) {
    fail("a record's ", key, " is not ", dtype.name(), ", as the first record's is");
  }
  const Feature sides = find_feature(example, key + "/shape");
  if (sides.dtype != kInt64 || sides.numbers.empty() || sides.bytes().size > kMaxAxes * kInt64.size) {
    fail("the feature ", key, "/shape holds no shape");
  }
  Shape shape;
  for (size_t at = 0; at < sides.numbers.size(); at += kInt64.size) shape.push_back(load<int64_t>(&sides.numbers[at]));
  const Bytes elements = find_feature(example, key).string;
  if (elements.empty() || byte_count(shape, dtype.size) != elements.size) {
    fail("a record's ", key, " has ", elements.size, " bytes, which do not fill the shape ", describe(shape));
  }
  return Array::dense(elements.data, dtype, shape);
}

}  // namespace dlio
