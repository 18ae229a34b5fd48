// TIFF's own compressors and its predictors, on one strip or tile.
#pragma once

#include "engine/layout.h"

namespace dlio {

// Both give the size of the result, which is short if the stream is damaged. Writers differ in how they end a stream,
// so whatever follows a full result is ignored.
int64_t decode_lzw(Bytes stream, uint8_t* to, int64_t capacity);
int64_t decode_packbits(Bytes stream, uint8_t* to, int64_t capacity);

// For kDifferences and kFloatDifferences. `to` gets as many bytes, in the layout's byte order.
void undo_predictor(Filter filter, const ArrayLayout& layout, Bytes rows, uint8_t* to);

}  // namespace dlio
