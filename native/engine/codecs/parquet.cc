#include "engine/codecs/parquet.h"

namespace dlio {
namespace {

constexpr int kMostDepth = 64;

enum Type { kStop, kTrue, kFalse, kByte, kI16, kI32, kI64, kDouble, kBinary, kList, kSet, kMap, kStruct };

class Thrift {
 public:
  explicit Thrift(Bytes bytes) : size_(bytes.size), rest_(bytes) {}

  int64_t position() const { return size_ - rest_.size; }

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

  // Passes over a field's value, and returns its bytes.
  Bytes raw(int type) {
    const Bytes before = rest_;
    if (type != kTrue && type != kFalse) skip(type, 0);
    return before.slice(0, before.size - rest_.size);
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

  int64_t size_;
  Bytes rest_;
};

// It spells out each field's id, so fields may come in any order.
class ThriftWriter {
 public:
  void field(int id, int type) {
    if (type == kStop) fail("its footer has a field without a type");
    text += char(type);
    integer(id);
  }

  void number(int id, int type, int64_t value) {
    field(id, type);
    integer(value);
  }

  void copy_field(int id, int type, Thrift& from) {
    field(id, type);
    text += as_text(from.raw(type));
  }

  // The elements follow.
  void list(int id, int element_type, size_t count) {
    field(id, kList);
    text += char(0xF0 | element_type);
    varint(count);
  }

  void end_struct() { text += char(kStop); }

  std::string text;

 private:
  void integer(int64_t value) { varint(uint64_t(value) << 1 ^ (value >> 63)); }

  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) text += char(value | 0x80);
    text += char(value);
  }
};

// The ids of the fields are those of parquet.thrift.
void read_column_metadata(Thrift& thrift, ColumnChunk& chunk) {
  int64_t dictionary_offset = 0;
  chunk.metadata_at = thrift.position();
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

// All but the offsets is copied, since Arrow checks the schema against the statistics. That shows some damage.
void write_column_metadata(ThriftWriter& thrift, const ColumnChunk& chunk, Bytes original) {
  Thrift stored(original.from(chunk.metadata_at));
  stored.fields([&](int id, int type) {
    if (id >= 9 && id <= 11) return false;
    thrift.copy_field(id, type, stored);
    return true;
  });
  thrift.number(9, kI64, chunk.offset);
  thrift.end_struct();
}

// Here and below, a zero stands for a field that the format requires and no decoder uses.
void write_chunk(ThriftWriter& thrift, const ColumnChunk& chunk, Bytes original) {
  thrift.number(2, kI64, 0);
  if (chunk.metadata_at) {
    thrift.field(3, kStruct);
    write_column_metadata(thrift, chunk, original);
  }
  thrift.end_struct();
}

void write_group(ThriftWriter& thrift, const RowGroup& group, Bytes original) {
  thrift.list(1, kStruct, group.chunks.size());
  for (const ColumnChunk& chunk : group.chunks) write_chunk(thrift, chunk, original);
  thrift.number(2, kI64, 0);
  thrift.number(3, kI64, group.rows);
  thrift.end_struct();
}

}  // namespace

ParquetFooter parse_parquet_footer(Bytes footer) {
  Thrift thrift(footer);
  ThriftWriter schema;
  ParquetFooter parsed;
  thrift.fields([&](int id, int type) {
    if (id == 3 && type == kI64) {
      parsed.rows = thrift.integer();
    } else if (id == 4 && type == kList) {
      thrift.elements([&](int) { parsed.groups.push_back(read_group(thrift)); });
    } else if (id == 1 || id == 2 || (id >= 5 && id <= 7)) {  // version, schema, metadata, writer and sort orders
      schema.copy_field(id, type, thrift);
    } else {
      return false;
    }
    return true;
  });
  parsed.schema = std::move(schema.text);
  return parsed;
}

std::string write_parquet_footer(const ParquetFooter& footer, Bytes original) {
  ThriftWriter thrift{footer.schema};
  thrift.number(3, kI64, footer.rows);
  thrift.list(4, kStruct, footer.groups.size());
  for (const RowGroup& group : footer.groups) write_group(thrift, group, original);
  thrift.end_struct();
  return std::move(thrift.text);
}

}  // namespace dlio
