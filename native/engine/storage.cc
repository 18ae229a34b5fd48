#include "engine/storage.h"

#include <algorithm>

namespace dlio {

std::vector<Extent> Source::read_ranges(const std::vector<ByteRange>& ranges) {
  std::vector<Extent> extents;
  extents.reserve(ranges.size());
  for (const ByteRange& range : ranges) extents.push_back(read(range.offset, range.size));
  return extents;
}

void Source::skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to) {
  std::copy_n(read(offset, size).bytes.data, kept, to);
}

void Source::skim_ranges(const std::vector<ByteRange>& ranges, int64_t kept, uint8_t* to) {
  for (const ByteRange& range : ranges) skim(range.offset, range.size, &range == &ranges[0] ? kept : 0, to);
}

}  // namespace dlio
