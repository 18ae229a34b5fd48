#pragma once

#include "engine/layout.h"
#include "engine/memory.h"

namespace dlio {

using Hdf5Filter = std::pair<int, std::vector<uint32_t>>;  // the registered code, and the parameters

// For a dataset with elements of `width` bytes. Nothing if the engine cannot undo them all.
std::optional<std::vector<Filter>> engine_filters(const std::vector<Hdf5Filter>& stored, int width);

// Undoes the filters that a chunk of `size` bytes went through. The result lies in `stored` if there was nothing
// to undo, else in `preferred` if that is given and has the exact room, else in memory that `owner` then holds.
// It may be up to `spare_bytes` longer.
Bytes undo_filters(const ArrayLayout& layout, const Chunk& chunk, Bytes stored, int64_t size, Pool& pool, Buffer& owner,
                   uint8_t* preferred, int64_t spare_bytes = 0);

void swap_byte_order(uint8_t* data, int64_t size, DType dtype);

}  // namespace dlio
