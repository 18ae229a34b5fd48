#include "engine/codecs/tfrecord.h"

#include <algorithm>

#include "engine/codecs/checksum.h"
#include "engine/codecs/records.h"
#include "engine/limits.h"

namespace dlio {
namespace {

constexpr const char* kMalformed = "a record is damaged, or is not a tf.train.Example. Replace or remove the file";
constexpr int kMostNamesListed = 40;

enum Part { kFeatures = 1, kFeatureLists };

uint64_t take_varint(Bytes& bytes) {
  uint64_t value = 0;
  for (int i = 0; i < 10 && i < bytes.size; ++i) {
    value |= uint64_t{bytes[i] & 0x7Fu} << 7 * i;
    if (bytes[i] < 0x80) {
      bytes = bytes.from(i + 1);
      return value;
    }
  }
  fail(kMalformed);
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
    if (size < 0 || size > message.size) fail(kMalformed);
    visit(tag >> 3, message.slice(0, size));
    message = message.from(size);
  }
}

// Calls visit(name, message) for each entry of the map in one part of an example.
template <class Visit>
void for_each_entry(Bytes example, Part wanted, const Visit& visit) {
  for_each_field(example, [&](uint64_t part, Bytes map) {
    if (part != wanted) return;
    for_each_field(map, [&](uint64_t member, Bytes entry) {
      if (member != 1) return;
      Bytes name, value;
      for_each_field(entry, [&](uint64_t number, Bytes field) {
        if (number == 1) name = field;
        if (number == 2) value = field;
      });
      visit(as_text(name), value);
    });
  });
}

void add_values(Feature& feature, Bytes values) {
  std::vector<uint8_t>& joined = feature.joined;
  if (feature.dtype == kInt64) {
    while (!values.empty()) {
      joined.resize(checked_extent(joined.size() + 8));
      store(&*(joined.end() - 8), take_varint(values));
    }
  } else if (feature.dtype == kUint8 && ++feature.strings == 1) {
    feature.first_string = values;
  } else {
    if (feature.strings == 2) joined.assign(feature.first_string.begin(), feature.first_string.end());
    joined.insert(joined.end(), values.begin(), values.end());
  }
}

Feature parse_feature(Bytes message) {
  enum Kind { kBytesList = 1, kFloatList, kInt64List };
  Feature feature;
  for_each_field(message, [&](uint64_t kind, Bytes list) {
    if (kind < kBytesList || kind > kInt64List) return;
    const DType dtype = kind == kBytesList ? kUint8 : kind == kFloatList ? kFloat32 : kInt64;
    if (dtype != feature.dtype) feature = {dtype, 0, {}, {}};  // the kinds are a oneof: the last counts
    for_each_field(list, [&](uint64_t number, Bytes values) {
      if (number == 1) add_values(feature, values);
    });
  });
  if (feature.bytes().size % feature.dtype.size) fail(kMalformed);
  return feature;
}

[[noreturn]] void fail_for_missing(Bytes example, const std::string& key) {
  std::string names;
  int count = 0;
  for_each_entry(example, kFeatures, [&](std::string_view name, Bytes) {
    if (++count <= kMostNamesListed) names.append(count > 1 ? ", " : "").append(name);
  });
  // A NUL in a damaged name would end the message.
  std::replace(names.begin(), names.end(), '\0', '?');
  fail("a record has no '", key, "': it has ", count ? names : "nothing", count > kMostNamesListed ? " and more" : "",
       ". Every record must have the features that key and label_key name");
}

Feature find_feature(Bytes example, const std::string& key) {
  std::optional<Bytes> found;
  for_each_entry(example, kFeatures, [&](std::string_view name, Bytes value) {
    if (name == key) found = value;
  });
  if (!found) fail_for_missing(example, key);
  Feature feature = parse_feature(*found);
  if (feature.strings > 1) fail("a record has ", feature.strings, " byte strings in '", key, "'. Store one a record");
  return feature;
}

int64_t find_label(Bytes example, const std::string& key) {
  const Feature labels = find_feature(example, key);
  const int64_t count = labels.dtype == kInt64 ? labels.bytes().size / kInt64.size : 0;
  if (count == 1) return load<int64_t>(labels.bytes().data);
  const char* held = labels.bytes().empty() ? "nothing" : labels.dtype == kFloat32 ? "floats" : "bytes";
  const std::string found =
      count ? std::to_string(count) + " integers, not one" : std::string("no integer, but ") + held;
  fail("a record's '", key, "' holds ", found,
       ". Name a feature of one int64 with label_key, or set label_key='' to go without labels");
}

Array described_array(Bytes example, const std::string& key, const Feature& elements, DType dtype) {
  if (elements.dtype != kUint8 || as_text(find_feature(example, key + "/dtype").bytes()) != dtype.name()) {
    fail("a record's '", key, "' is not ", dtype.name(), ", as the first record's is. Store all with one type");
  }
  const Feature sides = find_feature(example, key + "/shape");
  Shape shape(sides.dtype == kInt64 ? sides.bytes().size / kInt64.size : 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = load<int64_t>(&sides.joined[axis * kInt64.size]);
  if (shape.empty() || shape.size() > kMaxAxes || *std::min_element(shape.begin(), shape.end()) < 1) {
    fail("a record's '", key, "/shape' holds no shape");
  }
  return as_array(elements.bytes(), dtype, shape);
}

}  // namespace

uint32_t masked_crc(Bytes bytes) {
  const uint32_t crc = crc32c(bytes);
  return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

bool starts_with_frame(Bytes bytes) {
  return bytes.size >= kFrameHeadBytes && masked_crc(bytes.slice(0, 8)) == little_endian<uint32_t>(bytes, 8);
}

Bytes unframe_record(Bytes frame, bool checksum) {
  const int64_t room = frame.size - kFrameHeadBytes - kFrameTailBytes;
  if (room < 0) fail("a record is truncated");
  if (checksum && !starts_with_frame(frame)) fail("a record's length fails its checksum");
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

std::map<std::string, Feature> all_features(Bytes example) {
  std::map<std::string, Feature> features;
  for_each_entry(example, kFeatures,
                 [&](std::string_view name, Bytes value) { features[std::string(name)] = parse_feature(value); });
  return features;
}

std::vector<std::string> feature_list_names(Bytes example) {
  std::vector<std::string> names;
  for_each_entry(example, kFeatureLists, [&](std::string_view name, Bytes) { names.emplace_back(name); });
  return names;
}

ExampleSample parse_example(Bytes example, const ExampleKeys& keys) {
  Feature feature = find_feature(example, keys.key);
  if (feature.bytes().empty()) {
    fail("it holds no numeric samples in a record whose '", keys.key, "' is empty. Store the data, or check key");
  }
  ExampleSample sample;
  sample.array = keys.array_dtype
                     ? described_array(example, keys.key, feature, *keys.array_dtype)
                     : Array::dense(feature.bytes().data, feature.dtype, {feature.bytes().size / feature.dtype.size});
  if (keys.label_key) sample.label = find_label(example, *keys.label_key);
  sample.owner = std::move(feature.joined);
  return sample;
}

}  // namespace dlio
