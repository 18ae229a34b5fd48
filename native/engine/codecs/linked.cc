#include "engine/codecs/linked.h"

#include <algorithm>

#include "engine/limits.h"

namespace dlio {

LinkedRead::LinkedRead(const LinkedLayout& layout, int64_t first, int64_t count)
    : dtype_(layout.dtype), fill_(layout.fill), shape_(layout.sample_shape) {
  shape_.insert(shape_.begin(), count);
  checked_extent(bytes());
  std::vector<bool> is_whole(count);
  for (LinkedPart& part : layout.parts(first, count)) {
    ChunkedRead chunks(std::move(part.array), part.array_first, part.count);
    const Shape box = chunks.sample_shape();
    bool fits = chunks.dtype() == dtype_ && box.size() == part.corner.size();
    for (size_t axis = 0; fits && axis < box.size(); ++axis) fits = part.corner[axis] + box[axis] <= shape_[axis + 1];
    if (!fits) fail("its index entry has a linked array that does not fit its samples");
    for (int64_t i = 0; box == layout.sample_shape && i < part.count; ++i) is_whole[part.first + i * part.step] = true;
    pieces.push_back({std::move(part), std::move(chunks), {}});
  }
  is_covered_ = std::find(is_whole.begin(), is_whole.end(), false) == is_whole.end();
}

Array LinkedRead::assemble_into(Pool& pool, uint8_t* to) const {
  const Array block = Array::dense(to, dtype_, shape_);
  if (!is_covered_) {
    const int64_t fill[4] = {fill_};  // room for the widest element
    copy({reinterpret_cast<const uint8_t*>(fill), dtype_, shape_, Shape(shape_.size())}, to);
  }
  for (const Piece& piece : pieces) {
    const LinkedPart& part = piece.part;
    uint8_t* place = to + part.first * block.strides[0];
    for (size_t axis = 0; axis < part.corner.size(); ++axis) place += part.corner[axis] * block.strides[axis + 1];
    naming_linked_file(part.path, [&] {
      if (part.step == 1 && piece.chunks.can_assemble_in_place() && piece.chunks.sample_shape() == sample_shape()) {
        return piece.chunks.assemble_into(piece.stored, pool, place);
      }
      Shape strides = block.strides;
      strides[0] *= part.step;
      Buffer owner;
      copy(piece.chunks.assemble(piece.stored, pool, owner), place, strides);
    });
  }
  return block;
}

}  // namespace dlio
