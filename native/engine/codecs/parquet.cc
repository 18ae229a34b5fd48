#include "engine/codecs/parquet.h"

namespace dlio {
namespace {

constexpr int kMostDepth = 64;

enum Type { kStop, kTrue, kFalse, kByte, kI16, kI32, kI64, kDouble, kBinary, kList, kSet, kMap, kStruct };

class Thrift {
 public:
  explicit Thrift(Bytes bytes) : rest_(bytes) {}

  int64_t integer() {
    const uint64_t zigzag = varint();
    return (zigzag >> 1) ^ -(zigzag & 1);
  }

  // Reads a struct. `take(id, type)` either reads the field's value and returns true, or leaves it to be skipped.
  template <class Take>
  void fields(const Take& take, int depth = 0) {
    for (int16_t id = 0; const uint8_t head = byte();) {
      id = head >> 4 ? id + (head >> 4) : integer();
      const int type = head & 15;
      if (!take(id, type) && type != kTrue && type != kFalse) skip(type, depth);  // a truth value is in the head
    }
  }

  // Reads a list, with `take(type)` for each element.
  template <class Take>
  void elements(const Take& take) {
    const uint8_t head = byte();
    for (uint64_t left = head >> 4 == 15 ? varint() : head >> 4; left > 0; --left) take(head & 15);
  }

 private:
  uint8_t byte() {
    const uint8_t first = rest_.slice(0, 1)[0];
    rest_ = rest_.from(1);
    return first;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= uint64_t(next & 0x7F) << shift;
      if (next < 0x80) return value;
    }
    fail("its footer has a number of more than 10 bytes");
  }

  // Every value takes a byte or more, so no declared count can outlast the footer.
  void skip(int type, int depth) {
    if (depth > kMostDepth) fail("its footer is nested more than ", kMostDepth, " deep");
    if (type == kTrue || type == kFalse || type == kByte) {
      byte();
    } else if (type == kI16 || type == kI32 || type == kI64) {
      varint();
    } else if (type == kDouble || type == kBinary) {
      const int64_t size = type == kDouble ? 8 : varint();
      rest_ = rest_.from(size);
    } else if (type == kList || type == kSet) {
      elements([&](int element) { skip(element, depth + 1); });
    } else if (type == kStruct) {
      fields([](int, int) { return false; }, depth + 1);
    } else {  // Parquet has no maps
      fail("its footer has a value of the unknown type ", type);
    }
  }

  Bytes rest_;
};

// The ids of the fields are those of parquet.thrift.
void read_column_metadata(Thrift& thrift, ColumnChunk& chunk) {
  int64_t dictionary_offset = 0;
  thrift.fields([&](int id, int type) {
    if (type != kI32 && type != kI64) return false;
    const int64_t value = thrift.integer();
    if (id == 4) chunk.codec = value;
    if (id == 5) chunk.values = value;
    if (id == 6) chunk.decoded_bytes = value;
    if (id == 7) chunk.stored_bytes = value;
    if (id == 9) chunk.offset = value;
    if (id == 11) dictionary_offset = value;
    return true;
  });
  if (dictionary_offset > 0 && dictionary_offset < chunk.offset) chunk.offset = dictionary_offset;
}

ColumnChunk read_chunk(Thrift& thrift) {
  ColumnChunk chunk;
  thrift.fields([&](int id, int type) {
    if (id == 1 && type == kBinary) {
      chunk.in_other_file = Thrift(thrift).integer() != 0;  // some writers store an empty path
    }
    chunk.encrypted |= id == 8 && type == kStruct;
    if (id != 3 || type != kStruct) return false;
    read_column_metadata(thrift, chunk);
    return true;
  });
  return chunk;
}

RowGroup read_group(Thrift& thrift) {
  RowGroup group;
  thrift.fields([&](int id, int type) {
    if (id == 1 && type == kList) {
      thrift.elements([&](int) { group.chunks.push_back(read_chunk(thrift)); });
    } else if (id == 3 && type == kI64) {
      group.rows = thrift.integer();
    } else {
      return false;
    }
    return true;
  });
  return group;
}

}  // namespace

std::vector<RowGroup> parquet_row_groups(Bytes footer) {
  Thrift thrift(footer);
  std::vector<RowGroup> groups;
  thrift.fields([&](int id, int type) {
    if (id != 4 || type != kList) return false;
    thrift.elements([&](int) { groups.push_back(read_group(thrift)); });
    return true;
  });
  return groups;
}

}  // namespace dlio
