// From the stored chunks of an array to a block of its samples.
#pragma once

#include <vector>

#include "engine/layout.h"
#include "engine/storage.h"

namespace dlio {

// Reading over a gap this small, such as an HDF5 B-tree node or a tar header, is cheaper than another request.
// dlio_imagepipe/readers/layout.py has the same number.
constexpr int64_t kJoinedGapBytes = 8 << 10;

// Adds a chunk to the last of `ranges` if it starts in that range or soon after it, and else as a new range. Gives the
// index of its range.
size_t join_range(std::vector<ByteRange>& ranges, const Chunk& chunk);

class ChunkedRead {
 public:
  // Samples `first` to `first + count`.
  ChunkedRead(ArrayLayout layout, int64_t first, int64_t count);

  // What has to be read. Neighbouring chunks are joined into one transfer.
  const std::vector<ByteRange>& ranges() const { return ranges_; }
  // Whether the one range is the samples themselves, so that it can be read straight into a batch.
  bool is_verbatim() const;
  // Whether `assemble_into` gives the samples one after another, and spares a copy.
  bool can_assemble_in_place() const;
  bool needs_decoding() const;
  DType dtype() const { return layout_.dtype; }
  Shape sample_shape() const;
  int64_t region_bytes() const { return byte_count(region_, layout_.dtype.size); }

  // `stored` has an extent for each range. The result has samples on its first axis, and `owner` keeps it alive.
  Array assemble(const std::vector<Extent>& stored, Pool& pool, Buffer& owner) const;
  void assemble_into(const std::vector<Extent>& stored, Pool& pool, uint8_t* region) const;

 private:
  struct Piece {
    Chunk chunk;
    Shape origin;  // in the array
    Shape shape;
    int64_t header_bytes;
    int64_t spare_bytes = 0;  // that a short chunk may hold beyond `shape`
    size_t range = 0;
  };

  void add_piece(int64_t index, const Shape& origin);
  void join_ranges();
  bool is_in_sample_order() const;
  Bytes stored_bytes(const Piece& piece, const std::vector<Extent>& stored) const;
  Bytes decode(const Piece& piece, Bytes stored, Pool& pool, Buffer& owner, uint8_t* exact_place) const;
  void place(const Piece& piece, Bytes stored, Pool& pool, uint8_t* region) const;
  Array samples_first(Array region) const;

  ArrayLayout layout_;
  Shape start_;   // of the region that the samples fill
  Shape region_;  // its shape
  std::vector<Piece> pieces_;
  std::vector<ByteRange> ranges_;
};

}  // namespace dlio
