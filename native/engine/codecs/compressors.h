// The compressors of HDF5's plug-in filters, and h5py's lzf. Each function decodes one chunk and gives its size.
// More than `capacity` is a DataError.
#pragma once

#include "engine/layout.h"

namespace dlio {

int64_t decode_lzf(Bytes stream, uint8_t* to, int64_t capacity);
int64_t decode_lz4(Bytes stream, uint8_t* to, int64_t capacity);
int64_t decode_zstd(Bytes stream, uint8_t* to, int64_t capacity);
int64_t decode_blosc(Bytes stream, uint8_t* to, int64_t capacity);
// For any of the three bitshuffle filters, on elements of `width` bytes.
int64_t decode_bitshuffle(Filter filter, int width, Bytes stream, uint8_t* to, int64_t capacity);

}  // namespace dlio
