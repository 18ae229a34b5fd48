#include "engine/codecs/bitshuffle.h"
#include "engine/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/codecs/bitshuffle_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dlio::HWY_NAMESPACE {

constexpr int kWidestElement = 32;
constexpr int kPrefetchDistance = 8192;  // a block of the usual size

// Swaps the off-diagonal squares of `kSide` bits in the 8 x 8 matrices that the lanes of eight vectors form.
template <int kSide>
HWY_INLINE void swap_bit_squares(U8* rows, uint8_t low_bits) {
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row) {
    if (row & kSide) continue;
    const U8 shifted = BitCast(u8, ShiftRight<kSide>(BitCast(u64, rows[row])));
    const U8 differing = And(Xor(shifted, rows[row + kSide]), Set(u8, low_bits));
    rows[row + kSide] = Xor(rows[row + kSide], differing);
    rows[row] = Xor(rows[row], BitCast(u8, ShiftLeft<kSide>(BitCast(u64, differing))));
  }
}

// Writes the bytes of `kRows` rows lane by lane. Each 16 bytes of a block's result go `step` after the last.
template <int kRows>
HWY_INLINE void store_interleaved(const U8* from, uint8_t* to, int64_t step, int64_t block_step) {
  U8 rows[kRows];
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) rows[i] = from[i];
  interleave_rows(u8, rows);
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) store_blocks(rows[i], u8, to + i * step, block_step);
}

// Does as many bytes of each plane as fill whole vectors, and gives their number.
int64_t unshuffle_vectors(const uint8_t* planes, uint8_t* to, int64_t plane_bytes, int width) {
  if (width > kWidestElement || (width > 1 && width % 2)) return 0;
  U8 bytes[8 * kWidestElement];  // lane i of vector k x width + j is byte j of element 8i + k
  int64_t at = 0;
  for (; at + kVectorBytes <= plane_bytes; at += kVectorBytes, to += 8 * width * kVectorBytes) {
    for (int byte = 0; byte < width; ++byte) {
      // A frame is larger than the cache. Its lines arrive while the next block is decompressed, which saves a third.
      for (int line = 0; line < 8 * kVectorBytes; line += 64) {
        __builtin_prefetch(to + kPrefetchDistance + 8 * kVectorBytes * byte + line, 1, 2);
      }
      U8 rows[8];
#pragma GCC unroll 8
      for (int bit = 0; bit < 8; ++bit) rows[bit] = LoadU(u8, planes + (8 * byte + bit) * plane_bytes + at);
      swap_bit_squares<4>(rows, 0x0F);
      swap_bit_squares<2>(rows, 0x33);
      swap_bit_squares<1>(rows, 0x55);
#pragma GCC unroll 8
      for (int element = 0; element < 8; ++element) bytes[element * width + byte] = rows[element];
    }
    if (width == 1) store_interleaved<8>(bytes, to, 16, 128);
    for (int row = 0; row + 16 <= 8 * width; row += 16) {
      store_interleaved<16>(bytes + row, to + row, 8 * width, 128 * width);
    }
  }
  return at;
}

}  // namespace dlio::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dlio {

HWY_EXPORT(unshuffle_vectors);

void unshuffle_bits(const uint8_t* planes, uint8_t* to, int64_t count, int width) {
  const int64_t plane_bytes = count / 8;
  for (int64_t at = HWY_DYNAMIC_DISPATCH(unshuffle_vectors)(planes, to, plane_bytes, width); at < plane_bytes; ++at) {
    for (int byte = 0; byte < width; ++byte) {
      uint64_t square = 0;
      for (int bit = 0; bit < 8; ++bit) square |= uint64_t{planes[(8 * byte + bit) * plane_bytes + at]} << 8 * bit;
      for (int element = 0; element < 8; ++element) {
        // The product gathers the lowest bit of each byte in its top byte.
        to[(8 * at + element) * width + byte] = (square >> element & 0x0101010101010101) * 0x0102040810204080 >> 56;
      }
    }
  }
}

}  // namespace dlio
#endif
