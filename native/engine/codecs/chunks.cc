#include "engine/codecs/chunks.h"

#include <algorithm>
#include <utility>

#include "engine/codecs/checksum.h"
#include "engine/codecs/chunk_filters.h"
#include "engine/limits.h"

namespace dlio {
namespace {

// A larger size, which the file only declares, must not shape a batch before the chunks have borne it out.
constexpr int64_t kTrustedBytes = 64 << 20;

}  // namespace

size_t join_range(std::vector<ByteRange>& ranges, const Chunk& chunk) {
  const int64_t start = ranges.empty() ? -1 : chunk.offset - ranges.back().offset;
  if (start < 0 || start > ranges.back().size + kJoinedGapBytes) {
    ranges.push_back({chunk.offset, chunk.size});
  } else {
    ranges.back().size = std::max(ranges.back().size, start + chunk.size);
  }
  return ranges.size() - 1;
}

ChunkedRead::ChunkedRead(ArrayLayout layout, int64_t first, int64_t count)
    : layout_(std::move(layout)), start_(layout_.shape.size()), region_(layout_.shape) {
  const int64_t held = layout_.sample_axis < 0 ? 1 : region_[layout_.sample_axis];
  if (first < 0 || count < 0 || first > held - count) fail("it holds fewer samples than its index says");
  if (const int axis = layout_.sample_axis; axis >= 0) {
    start_[axis] = first;
    region_[axis] = count;
  }
  if (checked_extent(region_bytes()) == 0) return;

  const size_t rank = region_.size();
  const Shape grid_strides = dense_strides(layout_.grid(), 1);
  Shape corner(rank);
  for (size_t axis = 0; axis < rank; ++axis) corner[axis] = start_[axis] - start_[axis] % layout_.chunk_shape[axis];
  for (Shape origin = corner;;) {
    int64_t index = 0;
    for (size_t axis = 0; axis < rank; ++axis) index += origin[axis] / layout_.chunk_shape[axis] * grid_strides[axis];
    add_piece(index, origin);
    size_t axis = rank;
    while (axis > 0 && (origin[axis - 1] += layout_.chunk_shape[axis - 1]) >= start_[axis - 1] + region_[axis - 1]) {
      --axis;
      origin[axis] = corner[axis];
    }
    if (axis == 0) break;
  }
  join_ranges();
}

void ChunkedRead::add_piece(int64_t index, const Shape& origin) {
  Piece piece{layout_.chunk(index), origin, layout_.chunk_shape, layout_.header_bytes};
  if (piece.chunk.skipped_filters & kShortChunk) {
    for (size_t axis = 0; axis < origin.size(); ++axis) {
      piece.shape[axis] = std::min(piece.shape[axis], layout_.shape[axis] - origin[axis]);
    }
    piece.spare_bytes = checked_extent(byte_count(layout_.chunk_shape, layout_.dtype.size)) -
                        byte_count(piece.shape, layout_.dtype.size);
  }
  const bool addressable = layout_.filters.empty() && !layout_.crc32;
  const int64_t size = byte_count(piece.shape, layout_.dtype.size);
  if (addressable && piece.chunk.size >= piece.header_bytes + size) {
    piece.chunk = {piece.chunk.offset + std::exchange(piece.header_bytes, 0), size};
    if (layout_.sample_axis == 0) {
      const int64_t row_bytes = size / piece.shape[0], from = std::max(origin[0], start_[0]);
      piece.shape[0] = std::min(origin[0] + piece.shape[0], start_[0] + region_[0]) - from;
      piece.origin[0] = from;
      piece.chunk = {piece.chunk.offset + (from - origin[0]) * row_bytes, piece.shape[0] * row_bytes};
    }
  }
  pieces_.push_back(std::move(piece));
}

void ChunkedRead::join_ranges() {
  std::sort(pieces_.begin(), pieces_.end(),
            [](const Piece& a, const Piece& b) { return a.chunk.offset < b.chunk.offset; });
  for (Piece& piece : pieces_) {
    if (piece.chunk.size) piece.range = join_range(ranges_, piece.chunk);
  }
}

bool ChunkedRead::needs_decoding() const {
  return pieces_.size() != 1 || ranges_.empty() || !layout_.filters.empty() || layout_.crc32 || layout_.swapped;
}

bool ChunkedRead::is_in_sample_order() const {
  return !layout_.transposed && (layout_.sample_axis <= 0 || region_[layout_.sample_axis] == 1);
}

bool ChunkedRead::is_verbatim() const {
  return !needs_decoding() && is_in_sample_order() && pieces_[0].shape == region_ && ranges_[0].size == region_bytes();
}

bool ChunkedRead::can_assemble_in_place() const {
  return is_in_sample_order() && layout_.header_bytes == 0 && region_bytes() <= kTrustedBytes;
}

Shape ChunkedRead::sample_shape() const {
  const Shape shape = samples_first(Array::dense(nullptr, layout_.dtype, region_)).shape;
  return {shape.begin() + 1, shape.end()};
}

Bytes ChunkedRead::stored_bytes(const Piece& piece, const std::vector<Extent>& stored) const {
  if (piece.chunk.size == 0) return {};
  return stored[piece.range].bytes.slice(piece.chunk.offset - ranges_[piece.range].offset, piece.chunk.size);
}

Bytes ChunkedRead::decode(const Piece& piece, Bytes stored, Pool& pool, Buffer& owner, uint8_t* exact_place) const {
  const int64_t size = checked_extent(byte_count(piece.shape, layout_.dtype.size));
  const Bytes decoded = undo_filters(layout_, piece.chunk, stored, piece.header_bytes + size, pool, owner,
                                     piece.header_bytes ? nullptr : exact_place, piece.spare_bytes);
  if (layout_.crc32 && crc32(decoded) != *layout_.crc32) fail("it is damaged: its array fails its CRC-32 checksum");
  return decoded.slice(piece.header_bytes, size);
}

void ChunkedRead::place(const Piece& piece, Bytes stored, Pool& pool, uint8_t* region) const {
  const Shape region_strides = dense_strides(region_, layout_.dtype.size);
  Shape overlap(region_.size()), skipped(region_.size());
  bool is_whole_slab = true;
  for (size_t axis = 0; axis < region_.size(); ++axis) {
    const int64_t from = std::max(piece.origin[axis], start_[axis]);
    overlap[axis] = std::min(piece.origin[axis] + piece.shape[axis], start_[axis] + region_[axis]) - from;
    skipped[axis] = from - piece.origin[axis];
    region += (from - start_[axis]) * region_strides[axis];
    is_whole_slab &= overlap[axis] == piece.shape[axis] && (axis == 0 || overlap[axis] == region_[axis]);
  }
  if (piece.chunk.size == 0) {
    const int64_t fill[4] = {layout_.fill};  // room for the widest element
    const Array repeated{reinterpret_cast<const uint8_t*>(fill), layout_.dtype, overlap, Shape(overlap.size())};
    return copy(repeated, region, region_strides);
  }
  Buffer owner;
  const Bytes decoded = decode(piece, stored, pool, owner, is_whole_slab ? region : nullptr);
  if (decoded.data == region) return;
  Array part = Array::dense(decoded.data, layout_.dtype, piece.shape);
  for (size_t axis = 0; axis < overlap.size(); ++axis) part.narrow(axis, skipped[axis], overlap[axis]);
  copy(part, region, region_strides);
}

Array ChunkedRead::assemble(const std::vector<Extent>& stored, Pool& pool, Buffer& owner) const {
  if (pieces_.size() == 1 && !ranges_.empty() && !layout_.swapped) {
    const Piece& piece = pieces_[0];
    owner = stored[0].owner;
    const Bytes decoded = decode(piece, stored_bytes(piece, stored), pool, owner, nullptr);
    Array chunk = Array::dense(decoded.data, layout_.dtype, piece.shape);
    for (size_t axis = 0; axis < region_.size(); ++axis) {
      chunk.narrow(axis, start_[axis] - piece.origin[axis], region_[axis]);
    }
    return samples_first(std::move(chunk));
  }
  owner = pool.take(region_bytes());
  assemble_into(stored, pool, owner->data());
  return samples_first(Array::dense(owner->data(), layout_.dtype, region_));
}

void ChunkedRead::assemble_into(const std::vector<Extent>& stored, Pool& pool, uint8_t* region) const {
  for (const Piece& piece : pieces_) place(piece, stored_bytes(piece, stored), pool, region);
  if (layout_.swapped) swap_byte_order(region, region_bytes(), layout_.dtype);
}

Array ChunkedRead::samples_first(Array region) const {
  if (layout_.sample_axis < 0) {
    region.shape.insert(region.shape.begin(), 1);
    region.strides.insert(region.strides.begin(), 0);
  } else {
    region.move_to_front(layout_.sample_axis);
  }
  if (layout_.transposed) {
    std::reverse(region.shape.begin() + 1, region.shape.end());
    std::reverse(region.strides.begin() + 1, region.strides.end());
  }
  return region;
}

}  // namespace dlio
