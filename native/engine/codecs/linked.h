// From the arrays in linked files to a block of the samples that a master file presents.
#pragma once

#include "engine/codecs/chunks.h"

namespace dlio {

class LinkedRead {
 public:
  struct Piece {
    LinkedPart part;  // its array has moved to `chunks`
    ChunkedRead chunks;
    std::vector<Extent> stored;  // the caller reads an extent for each of the chunks' ranges
  };

  // Samples `first` to `first + count`.
  LinkedRead(const LinkedLayout& layout, int64_t first, int64_t count);

  // Whether there is one piece, whose samples are the span's.
  bool is_one_array() const { return pieces.size() == 1 && is_covered_; }
  DType dtype() const { return dtype_; }
  Shape sample_shape() const { return {shape_.begin() + 1, shape_.end()}; }
  int64_t bytes() const { return byte_count(shape_, dtype_.size); }
  Array assemble_into(Pool& pool, uint8_t* to) const;

  std::vector<Piece> pieces;

 private:
  DType dtype_;
  int64_t fill_;
  Shape shape_;      // with the samples first
  bool is_covered_;  // each sample comes whole from some piece
};

// The stream names only the master file in an error.
template <class Body>
void naming_linked_file(const std::string& path, const Body& body) {
  try {
    body();
  } catch (const Misfit&) {
    throw;
  } catch (const DataError& error) {
    fail("it links to ", path, ", and ", error.what());
  } catch (const StorageError& error) {
    fail<StorageError>("it links to ", path, ", and ", error.what());
  }
}

}  // namespace dlio
