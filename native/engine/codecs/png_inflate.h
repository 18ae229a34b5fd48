// An inflater for the zlib streams of photos. Those are mostly literals, of which it takes up to three in one lookup.
#pragma once

#include "engine/bytes.h"

namespace dlio {

constexpr int kPhotoInflateSlack = 64;  // bytes that may be written past the end

// False: the stream is of another kind, damaged, or not of exactly this size. The general inflater must then take it.
bool inflate_photo(Bytes stream, uint8_t* to, int64_t size);

}  // namespace dlio
