#pragma once

#include <cstdint>

namespace dlio {

// Undoes the bit transposition of one block of bitshuffle. `count` elements, a multiple of 8, lie as 8 x `width`
// planes: plane 8j + b has bit b of byte j of each element, and element i is bit i % 8 of the plane's byte i / 8.
void unshuffle_bits(const uint8_t* planes, uint8_t* to, int64_t count, int width);

}  // namespace dlio
