// TFRecord's frames, and the tf.train.Example in each. Python's reader parses Examples with these functions too.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/array.h"
#include "engine/bytes.h"

namespace dlio {

constexpr int64_t kFrameHeadBytes = 12, kFrameTailBytes = 4;

// The checksum that follows a frame's length, and its record.
uint32_t masked_crc(Bytes bytes);
// Whether the bytes start with a length and its checksum.
bool starts_with_frame(Bytes bytes);
// The record in a frame, which must hold exactly one.
Bytes unframe_record(Bytes frame, bool checksum);

struct Feature {
  DType dtype;  // uint8 for byte strings, float32 or int64
  int strings = 0;
  Bytes first_string;
  std::vector<uint8_t> joined;  // the numbers, or the strings if there are several

  Bytes bytes() const { return joined.empty() ? first_string : Bytes{joined.data(), int64_t(joined.size())}; }
};

// A SequenceExample starts like an Example: its context counts as its features.
std::map<std::string, Feature> all_features(Bytes example);
std::vector<std::string> feature_list_names(Bytes example);

struct ExampleKeys {
  std::string key;
  std::optional<std::string> label_key;
  std::optional<DType> array_dtype;  // the sample is a byte string that `key`/dtype and `key`/shape describe
};

struct ExampleSample {
  Array array;  // a view of `owner`, or of the example if that is empty
  std::optional<int64_t> label;
  std::vector<uint8_t> owner;
};

ExampleSample parse_example(Bytes example, const ExampleKeys& keys);

}  // namespace dlio
