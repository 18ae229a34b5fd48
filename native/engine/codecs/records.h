// From the byte ranges of a file's records to the bytes of each.
#pragma once

#include <vector>

#include "engine/codecs/chunks.h"

namespace dlio {

class RecordRead {
 public:
  // Records `first` to `first + count`.
  RecordRead(const RecordLayout& layout, int64_t first, int64_t count);

  // What has to be read. Records that follow each other closely are joined into one transfer.
  const std::vector<ByteRange>& ranges() const { return ranges_; }
  // `stored` has an extent for each range, and `index` counts from `first`.
  Bytes record(int64_t index, const std::vector<Extent>& stored) const;

 private:
  struct Place {
    size_t range;
    int64_t start;  // in that range
    int64_t size;
  };

  std::vector<Place> places_;
  std::vector<ByteRange> ranges_;
};

// A view of a record's bytes as an array. A side of -1 takes what the others leave.
Array as_array(Bytes record, DType dtype, Shape shape);

}  // namespace dlio
