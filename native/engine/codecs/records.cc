#include "engine/codecs/records.h"

#include <algorithm>

namespace dlio {

RecordRead::RecordRead(const RecordLayout& layout, int64_t first, int64_t count) {
  places_.reserve(layout.offsets.slice(first, count).size);
  for (int64_t index = first; index < first + count; ++index) {
    const Chunk record = layout.record(index);
    const size_t range = join_range(ranges_, record);
    places_.push_back({range, record.offset - ranges_[range].offset, record.size});
  }
}

Bytes RecordRead::record(int64_t index, const std::vector<Extent>& stored) const {
  const Place& place = places_[index];
  return stored[place.range].bytes.slice(place.start, place.size);
}

Array as_array(Bytes record, DType dtype, Shape shape) {
  const Shape declared = shape;
  if (const auto open = std::find(shape.begin(), shape.end(), -1); open != shape.end()) {
    *open = 1;
    *open = record.size / std::max<int64_t>(byte_count(shape, dtype.size), 1);
  }
  if (record.empty() || byte_count(shape, dtype.size) != record.size) {
    fail("a record has ", record.size, " bytes, which do not fill the shape ", describe(declared), " of ",
         dtype.name());
  }
  return Array::dense(record.data, dtype, shape);
}

}  // namespace dlio
