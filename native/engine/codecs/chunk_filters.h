#pragma once

#include "engine/layout.h"
#include "engine/memory.h"

namespace dlio {

// Undoes the filters that a chunk of `size` bytes went through. The result lies in `stored` if there was nothing
// to undo, else in `preferred` if that is given and has the exact room, else in memory that `owner` then holds.
Bytes undo_filters(const ArrayLayout& layout, const Chunk& chunk, Bytes stored, int64_t size, Pool& pool, Buffer& owner,
                   uint8_t* preferred);

// Decodes a chunk of h5py's lzf filter and gives its size. More than `capacity` is a DataError.
int64_t decode_lzf(Bytes stream, uint8_t* to, int64_t capacity);

void swap_byte_order(uint8_t* data, int64_t size, DType dtype);

}  // namespace dlio
