#pragma once

#include <string>
#include <vector>

#include "engine/array.h"
#include "engine/bytes.h"

namespace dlio {

// The record in a frame, which must hold exactly one.
Bytes unframe_record(Bytes frame, bool checksum);

struct Feature {
  DType dtype;  // uint8 for a bytes_list's one string, float32 or int64
  Bytes string;
  std::vector<uint8_t> numbers;

  Bytes bytes() const { return dtype == kUint8 ? string : Bytes{numbers.data(), int64_t(numbers.size())}; }
};

// A feature of a serialised tf.train.Example.
Feature find_feature(Bytes example, const std::string& key);

// A view of the array whose elements are the byte string `key`, and which `key`/dtype and `key`/shape describe.
Array find_array(Bytes example, const std::string& key, DType dtype);

}  // namespace dlio
