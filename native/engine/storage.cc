#include "engine/storage.h"

#include <algorithm>

#include "engine/limits.h"

namespace dlio {

std::vector<Extent> Source::read_ranges(const std::vector<ByteRange>& ranges) {
  std::vector<Extent> extents;
  extents.reserve(ranges.size());
  for (const ByteRange& range : ranges) extents.push_back(read(range.offset, range.size));
  return extents;
}

Extent Source::read_joined(const std::vector<ByteRange>& ranges, Pool& pool) {
  int64_t size = 0;
  for (const ByteRange& range : ranges) size = checked_extent(size + range.size);
  const Buffer buffer = pool.take(size);
  read_ranges_into(ranges, buffer->data());
  return {{buffer->data(), size}, buffer};
}

void Source::read_ranges_into(const std::vector<ByteRange>& ranges, uint8_t* to) {
  for (const ByteRange& range : ranges) {
    read_into(range.offset, range.size, to);
    to += range.size;
  }
}

void Source::skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to) {
  std::copy_n(read(offset, size).bytes.data, kept, to);
}

void Source::skim_ranges(const std::vector<ByteRange>& ranges, int64_t kept, uint8_t* to) {
  for (const ByteRange& range : ranges) skim(range.offset, range.size, &range == &ranges[0] ? kept : 0, to);
}

}  // namespace dlio
