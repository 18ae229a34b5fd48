#include "engine/transforms/resize_kernels.h"

#include <algorithm>

#include "engine/bytes.h"
#include "engine/memory.h"
#include "engine/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/transforms/resize_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dlio::HWY_NAMESPACE {

HWY_INLINE int32_t weight_pair(const int16_t* weights) {
  return load<int32_t>(reinterpret_cast<const uint8_t*>(weights));
}

HWY_INLINE U8 round_to_bytes(const I32 (&sums)[4]) {
  return narrow(narrow(ShiftRight<kWeightBits>(sums[0]), ShiftRight<kWeightBits>(sums[1])),
                narrow(ShiftRight<kWeightBits>(sums[2]), ShiftRight<kWeightBits>(sums[3])));
}

// The weights sum to one, so two rows need a single product of 16 bits: the second's weight times their difference.
HWY_INLINE void blend_two_rows(const uint8_t* upper, const uint8_t* lower, int weight, int64_t size, uint8_t* to) {
  const I16 factor = Set(i16, weight << (15 - kWeightBits));
  for (int64_t next = 0; next < size; next += kVectorBytes) {
    const int64_t x = std::min(next, size - kVectorBytes);
    const U8 a = LoadU(u8, upper + x), b = LoadU(u8, lower + x);
    const I16 first = Add(widen_lower(a), MulFixedPoint15(Sub(widen_lower(b), widen_lower(a)), factor));
    const I16 last = Add(widen_upper(a), MulFixedPoint15(Sub(widen_upper(b), widen_upper(a)), factor));
    StoreU(narrow(first, last), u8, to + x);
  }
}

// Inlined, so that a constant `count` unrolls the inner loop.
HWY_INLINE void blend_many_rows(const uint8_t* top, int64_t stride, const int16_t* HWY_RESTRICT weights, int count,
                                int64_t size, uint8_t* HWY_RESTRICT to) {
  const I32 bias = Set(i32, kRoundingBias);
  for (int64_t next = 0; next < size; next += kVectorBytes) {
    const int64_t x = std::min(next, size - kVectorBytes);
    I32 sums[4] = {bias, bias, bias, bias};
    for (int k = 0; k < count; k += 2) {
      const U8 upper = LoadU(u8, top + k * stride + x);
      const U8 lower = LoadU(u8, top + std::min(k + 1, count - 1) * stride + x);
      const U8 first = InterleaveLower(u8, upper, lower), last = InterleaveUpper(u8, upper, lower);
      const I16 pair = BitCast(i16, Set(i32, weight_pair(weights + k)));
      sums[0] = Add(sums[0], dot_pairs(widen_lower(first), pair));
      sums[1] = Add(sums[1], dot_pairs(widen_upper(first), pair));
      sums[2] = Add(sums[2], dot_pairs(widen_lower(last), pair));
      sums[3] = Add(sums[3], dot_pairs(widen_upper(last), pair));
    }
    StoreU(round_to_bytes(sums), u8, to + x);
  }
}

HWY_INLINE uint8_t blend_one(const uint8_t* first, int64_t stride, const int16_t* weights, int count) {
  int32_t sum = kRoundingBias;
  for (int k = 0; k < count; ++k) sum += weights[k] * first[k * stride];
  return sum >> kWeightBits;
}

void blend_rows(const uint8_t* top, int64_t stride, const int16_t* weights, int count, int64_t size, uint8_t* to) {
  if (size < kVectorBytes) {
    for (int64_t x = 0; x < size; ++x) to[x] = blend_one(top + x, stride, weights, count);
  } else if (count <= 2 && weights[0] > 0) {
    blend_two_rows(top, top + (count - 1) * stride, weights[1], size, to);
  } else if (count == 3) {
    blend_many_rows(top, stride, weights, 3, size, to);
  } else if (count == 4) {
    blend_many_rows(top, stride, weights, 4, size, to);
  } else {
    blend_many_rows(top, stride, weights, count, size, to);
  }
}

// Blends along rows of RGB. Each of four sums holds one output pixel in each block, so a block ends up with four
// adjacent pixels.
class RgbBlender {
 public:
  static constexpr int kPixels = 4 * kVectorBlocks;
  static constexpr int kSpill = 4;  // bytes that are written past the pixels

  // It makes as many of the first `width` pixels as suit its vectors.
  RgbBlender(const FixedTaps& taps, int64_t width)
      : width_(width / kPixels * kPixels), pairs_((*std::max_element(taps.counts.begin(), taps.counts.end()) + 1) / 2) {
    thread_local Scratch scratch;
    weights_ = reinterpret_cast<int32_t*>(scratch.reserve(width_ * (16 * pairs_ + 4) + 1));
    offsets_ = weights_ + 4 * pairs_ * width_;
    int32_t* next = weights_;
    for (int64_t x = 0; x < width_; ++x) offsets_[x] = 3 * taps.starts[x];
    for (int64_t x = 0; x < width_; x += kPixels) {
      for (int i = 0; i < 4; ++i) {
        for (int pair = 0; pair < pairs_; ++pair) {
          for (int64_t pixel = x + i; pixel < x + kPixels; pixel += 4) {
            next = std::fill_n(next, 4, weight_pair(&taps.weights[pixel * taps.stride + 2 * pair]));
          }
        }
      }
    }
  }

  int64_t width() const { return width_; }

  void blend(const uint8_t* row, uint8_t* to) const {
    if (pairs_ == 1) return blend(row, 1, to);
    if (pairs_ == 2) return blend(row, 2, to);
    if (pairs_ == 3) return blend(row, 3, to);
    blend(row, pairs_, to);
  }

 private:
  struct Taps {
    const uint8_t* row;
    const int32_t* offsets;
    const uint8_t* operator()(int block) const { return row + offsets[4 * block]; }
  };

  HWY_INLINE void blend(const uint8_t* row, int pairs, uint8_t* to) const {
    // From four RGB pixels to 16-bit pairs: R0 R1 G0 G1 B0 B1, and the same for pixels 2 and 3.
    constexpr uint8_t kNo = 0x80;
    alignas(16) static constexpr uint8_t kShuffles[3][16] = {
        {0, kNo, 3, kNo, 1, kNo, 4, kNo, 2, kNo, 5, kNo, kNo, kNo, kNo, kNo},
        {6, kNo, 9, kNo, 7, kNo, 10, kNo, 8, kNo, 11, kNo, kNo, kNo, kNo, kNo},
        {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0}};
    const U8 first_two = LoadDup128(u8, kShuffles[0]), last_two = LoadDup128(u8, kShuffles[1]);
    const U8 drop_padding = LoadDup128(u8, kShuffles[2]);
    const int32_t* weights = weights_;
    for (const int32_t *offsets = offsets_, *end = offsets + width_; offsets != end; offsets += kPixels) {
      I32 sums[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        sums[i] = Set(i32, kRoundingBias);
        U8 input = Zero(u8);
        for (int pair = 0; pair < pairs; ++pair, weights += Lanes(i32)) {
          if (pair % 2 == 0) input = load_blocks(u8, Taps{row + 6 * pair, offsets + i});
          const I16 values = BitCast(i16, TableLookupBytesOr0(input, pair % 2 ? last_two : first_two));
          sums[i] = Add(sums[i], dot_pairs(values, BitCast(i16, Load(i32, weights))));
        }
      }
      store_blocks(TableLookupBytes(round_to_bytes(sums), drop_padding), u8, to, 12);
      to += 3 * kPixels;
    }
  }

  const int64_t width_;
  const int pairs_;   // of taps
  int32_t* weights_;  // in the order in which they are loaded
  int32_t* offsets_;  // in a row, of each pixel's first tap
};

void resize_rows(const Array& from, int64_t channels, const FixedTaps& rows, const FixedTaps& columns, uint8_t* to) {
  const int64_t row_size = from.shape[1] * channels, width = columns.starts.size(), height = rows.starts.size();
  const RgbBlender blender(columns, channels == 3 ? width : 0);
  thread_local Scratch scratch;
  const int64_t readable = round_up(row_size + 3 * columns.stride + 16, kLineBytes);
  uint8_t *row = scratch.reserve(readable + 3 * width + RgbBlender::kSpill), *last_row = row + readable;
  for (int64_t y = 0; y < height; ++y, to += width * channels) {
    blend_rows(from.data + rows.starts[y] * from.strides[0], from.strides[0], &rows.weights[y * rows.stride],
               rows.counts[y], row_size, row);
    blender.blend(row, y + 1 < height ? to : last_row);  // what follows the last row is not ours to spill into
    if (y + 1 == height) std::copy_n(last_row, 3 * blender.width(), to);
    for (int64_t x = blender.width(); x < width; ++x) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        to[x * channels + channel] = blend_one(row + columns.starts[x] * channels + channel, channels,
                                               &columns.weights[x * columns.stride], columns.counts[x]);
      }
    }
  }
}

}  // namespace dlio::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dlio {

HWY_EXPORT(resize_rows);
void resize_bytes(const Array& from, int64_t channels, const FixedTaps& rows, const FixedTaps& columns, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(resize_rows)(from, channels, rows, columns, to);
}

}  // namespace dlio
#endif
