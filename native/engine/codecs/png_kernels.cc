#include "engine/codecs/png_kernels.h"

#include <algorithm>

#include "engine/memory.h"
#include "engine/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/codecs/png_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dlio::HWY_NAMESPACE {

// A byte depends on the pixels to its left and above it. So a band of rows is restored at once, a row in each lane,
// with each row one pixel behind the row above. Tiles of 16 x 16 bytes are transposed to get there and back.
constexpr CappedTag<uint8_t, 32> band;
using Column = Vec<decltype(band)>;
constexpr int kBandRows = MaxLanes(band);
constexpr int kTile = 16;
constexpr int kMaxPixelBytes = 8;

HWY_INLINE void transpose(Column (&tile)[kTile]) { interleave_rows(band, tile); }

HWY_INLINE Column distance(Column a, Column b) { return Or(SaturatedSub(a, b), SaturatedSub(b, a)); }

// Without widening: where `left` and `up` lie on one side of the corner, the corner is never the nearest.
HWY_INLINE Column paeth(Column left, Column up, Column corner) {
  const Column to_left = distance(up, corner), to_up = distance(left, corner);
  const auto same_side = Eq(VecFromMask(band, Eq(SaturatedSub(up, corner), Zero(band))),
                            VecFromMask(band, Eq(SaturatedSub(left, corner), Zero(band))));
  const Column nearer = Min(to_up, Or(VecFromMask(band, same_side), distance(to_left, to_up)));
  return IfThenElse(Eq(Min(to_left, nearer), to_left), left, IfThenElse(Eq(nearer, to_up), up, corner));
}

struct TileRow {
  const uint8_t* first;
  int64_t stride;
  const uint8_t* operator()(int block) const { return first + block * kTile * stride; }
};

// `rows` are shifted as `unfilter_rows` does it, and the row before them is restored already. Each ends in a tile
// of zeros.
void unfilter_band(uint8_t* rows, int64_t stride, const uint8_t* filters, int pixel_bytes) {
  // With zeros for the neighbours that a filter does not use, Paeth's rule also gives the three simplest filters.
  const Column filter = LoadU(band, filters);
  const auto is_average = Eq(filter, Set(band, kAverageFilter));
  const Column uses_up = VecFromMask(band, Gt(filter, Set(band, kSubFilter)));
  const Column uses_left = VecFromMask(band, Or(Eq(filter, Set(band, kSubFilter)), Gt(filter, Set(band, kUpFilter))));
  // The last columns of the previous tile, then this tile's.
  Column restored[kMaxPixelBytes + kTile], ups[kMaxPixelBytes + kTile];
  for (int i = 0; i < kMaxPixelBytes; ++i) restored[i] = ups[i] = Zero(band);
  const Column *lefts = restored + kMaxPixelBytes - pixel_bytes, *corners = ups + kMaxPixelBytes - pixel_bytes;

  for (int64_t x = 0; x < stride - kTile; x += kTile) {
    // A block's top row is in its last lane, where the byte from the row above can be shifted in.
    Column tile[kTile], above = load_blocks(band, TileRow{rows - stride + x - kTile, stride});
#pragma GCC unroll 16
    for (int y = 0; y < kTile; ++y) tile[kTile - 1 - y] = load_blocks(band, TileRow{rows + y * stride + x, stride});
    transpose(tile);
#pragma GCC unroll 16
    for (int i = 0; i < kTile; ++i, above = ShiftRightBytes<1>(band, above)) {
      const Column up = And(CombineShiftRightBytes<1>(band, above, lefts[i]), uses_up), left = And(lefts[i], uses_left);
      const Column average = Sub(AverageRound(left, up), And(Xor(left, up), Set(band, 1)));
      const Column guess = IfThenElse(is_average, average, paeth(left, up, And(corners[i], uses_left)));
      restored[kMaxPixelBytes + i] = tile[i] = Add(tile[i], guess);
      ups[kMaxPixelBytes + i] = up;
    }
    for (int i = kMaxPixelBytes - pixel_bytes; i < kMaxPixelBytes; ++i) {
      restored[i] = restored[kTile + i];
      ups[i] = ups[kTile + i];
    }
    transpose(tile);
#pragma GCC unroll 16
    for (int y = 0; y < kTile; ++y) store_blocks(tile[kTile - 1 - y], band, rows + y * stride + x, kTile * stride);
  }
}

void unfilter_rows(uint8_t* rows, int64_t step, int64_t count, int64_t size, int pixel_bytes) {
  // A block's top row is a whole tile behind the row above, and so finds that in memory. The gaps on the left stay
  // zero.
  const auto shift = [&](int y) { return y % kTile * pixel_bytes + y / kTile * ((kTile - 1) * pixel_bytes + kTile); };
  const int64_t stride = round_up(shift(kBandRows - 1) + size, kTile) + kTile, bytes = kTile + (1 + kBandRows) * stride;
  thread_local Scratch scratch;
  uint8_t *const above = scratch.reserve(bytes), *const shifted = above + kTile + stride;
  std::fill_n(above, bytes, 0);
  for (; count > 0; count -= kBandRows, rows += kBandRows * step) {
    const int height = std::min<int64_t>(count, kBandRows);
    uint8_t filters[kBandRows] = {};
    for (int y = 0; y < height; ++y) {
      filters[y ^ (kTile - 1)] = rows[y * step];
      std::copy_n(rows + y * step + 1, size, shifted + y * stride + shift(y));
    }
    unfilter_band(shifted, stride, filters, pixel_bytes);
    for (int y = 0; y < height; ++y) std::copy_n(shifted + y * stride + shift(y), size, rows + y * step + 1);
    std::copy_n(rows + (height - 1) * step + 1, size, above);
  }
}

}  // namespace dlio::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dlio {

HWY_EXPORT(unfilter_rows);
void unfilter_png_rows(uint8_t* rows, int64_t step, int64_t count, int64_t size, int pixel_bytes) {
  HWY_DYNAMIC_DISPATCH(unfilter_rows)(rows, step, count, size, pixel_bytes);
}

}  // namespace dlio
#endif
