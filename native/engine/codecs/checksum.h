#pragma once

#include "engine/bytes.h"

namespace dlio {

uint32_t crc32(Bytes bytes, uint32_t so_far = 0);
uint32_t adler32(Bytes bytes);
uint32_t crc32c(Bytes bytes);
// HDF5's variant, over big-endian 16-bit words.
uint32_t fletcher32(Bytes bytes);

}  // namespace dlio
