// The kernels from coefficients to pixels, a part of jpeg_kernels.cc. They round exactly as libjpeg's defaults do: the
// accurate integer inverse DCT, triangle interpolation of chroma, and its colour conversion.
#if defined(DLIO_JPEG_PIXELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DLIO_JPEG_PIXELS_INL_H
#undef DLIO_JPEG_PIXELS_INL_H
#else
#define DLIO_JPEG_PIXELS_INL_H
#endif

#include "engine/codecs/jpeg_kernels.h"
#include "engine/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dlio::HWY_NAMESPACE {

// The eight outputs for half of the lanes. Each argument interleaves two inputs. The constants are libjpeg's, of 13
// bits, with its butterflies multiplied out.
template <int kShift>
HWY_INLINE void inverse_dct_half(I16 in04, I16 in26, I16 in13, I16 in57, I32 bias, I32 (&out)[8]) {
  const I32 sum = Add(dot_pairs(in04, repeat_pair(8192, 8192)), bias);
  const I32 difference = Add(dot_pairs(in04, repeat_pair(8192, -8192)), bias);
  const I32 outer = dot_pairs(in26, repeat_pair(10703, 4433)), inner = dot_pairs(in26, repeat_pair(4433, -10704));
  const I32 even[] = {Add(sum, outer), Add(difference, inner), Sub(difference, inner), Sub(sum, outer)};
  constexpr int16_t kOdd[4][4] = {
      {11363, 9633, 6437, 2260}, {9633, -2259, -11362, -6436}, {6437, -11362, 2261, 9633}, {2260, -6436, 9633, -11363}};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const I32 odd =
        Add(dot_pairs(in13, repeat_pair(kOdd[i][0], kOdd[i][1])), dot_pairs(in57, repeat_pair(kOdd[i][2], kOdd[i][3])));
    out[i] = ShiftRight<kShift>(Add(even[i], odd));
    out[7 - i] = ShiftRight<kShift>(Sub(even[i], odd));
  }
}

// In one dimension. Each lane is a block of its own, so nothing is transposed between the two passes.
template <int kShift, int kCentre>
HWY_INLINE void inverse_dct_line(I16 (&v)[8]) {
  const I32 bias = Set(i32, (kCentre << kShift) + (1 << (kShift - 1)));
  I32 lower[8], upper[8];
  inverse_dct_half<kShift>(InterleaveLower(i16, v[0], v[4]), InterleaveLower(i16, v[2], v[6]),
                           InterleaveLower(i16, v[1], v[3]), InterleaveLower(i16, v[5], v[7]), bias, lower);
  inverse_dct_half<kShift>(InterleaveUpper(i16, v[0], v[4]), InterleaveUpper(i16, v[2], v[6]),
                           InterleaveUpper(i16, v[1], v[3]), InterleaveUpper(i16, v[5], v[7]), bias, upper);
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) v[i] = narrow(lower[i], upper[i]);
}

// `v[x]` holds pixel x of every block's row. The rows are stored one block after the other.
HWY_INLINE void store_block_rows(const I16 (&v)[8], uint8_t* to) {
  I32 quads[2][2];
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half) {
    const U8 even = narrow(v[4 * half], v[4 * half + 2]), odd = narrow(v[4 * half + 1], v[4 * half + 3]);
    const I16 first = BitCast(i16, InterleaveLower(u8, even, odd)), last = BitCast(i16, InterleaveUpper(u8, even, odd));
    quads[half][0] = BitCast(i32, InterleaveLower(i16, first, last));
    quads[half][1] = BitCast(i32, InterleaveUpper(i16, first, last));
  }
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    store_blocks(BitCast(u8, InterleaveLower(i32, quads[0][i], quads[1][i])), u8, to + 32 * i, 64);
    store_blocks(BitCast(u8, InterleaveUpper(i32, quads[0][i], quads[1][i])), u8, to + 32 * i + 16, 64);
  }
}

void inverse_dct(int16_t* coefficients, const JpegComponent& component, int mcus, uint8_t* to) {
  for (int mcu = 0; mcu < mcus; mcu += Lanes(i16)) {
    I16 rows[8][8], line[8];
#pragma GCC unroll 8
    for (int x = 0; x < 8; ++x) {
#pragma GCC unroll 8
      for (int y = 0; y < 8; ++y) {
        const size_t k = kZigzag[8 * y + x];
        int16_t* from = coefficients + k * kBatchMcus + mcu;
        line[y] = Mul(Load(i16, from), load_pair(component.quantizers[k].data()));
        Store(Zero(i16), i16, from);
      }
      inverse_dct_line<11, 0>(line);
#pragma GCC unroll 8
      for (int y = 0; y < 8; ++y) rows[y][x] = line[y];
    }
#pragma GCC unroll 1
    for (int y = 0; y < 8; ++y) {
#pragma GCC unroll 8
      for (int x = 0; x < 8; ++x) line[x] = rows[y][x];
      inverse_dct_line<18, 128>(line);
      store_block_rows(line, to + y * kBatchRowBytes + 8 * mcu);
    }
  }
}

void copy_blocks(const uint8_t* first, const uint8_t* second, int mcus, uint8_t* to, int64_t stride) {
  for (int x = 0; x < 8 * mcus; x += kVectorBytes) {
    for (int y = 0; y < 8; ++y) {
      const U8 bytes = LoadU(u8, first + y * kBatchRowBytes + x);
      if (!second) {
        StoreU(bytes, u8, to + y * stride + x);
        continue;
      }
      const auto left = BitCast(u64, bytes), right = BitCast(u64, LoadU(u8, second + y * kBatchRowBytes + x));
      store_blocks(BitCast(u8, InterleaveLower(u64, left, right)), u8, to + y * stride + 2 * x, 32);
      store_blocks(BitCast(u8, InterleaveUpper(u64, left, right)), u8, to + y * stride + 2 * x + 16, 32);
    }
  }
}

// A vector of bytes, widened. `narrow` puts it together again.
struct Widened {
  I16 lower, upper;
};

HWY_INLINE Widened load_widened(const uint8_t* from) {
  const U8 bytes = LoadU(u8, from);
  return {widen_lower(bytes), widen_upper(bytes)};
}

HWY_INLINE I16 thrice_plus(I16 near, I16 far) { return Add(Add(near, near), Add(near, far)); }

// Three quarters of the nearest sample and a quarter of the next, in both directions. A row that needs no vertical
// interpolation is its own `far`.
HWY_INLINE Widened interpolate(const uint8_t* near, const uint8_t* far, I16 even_bias, I16 odd_bias) {
  const Rebind<uint8_t, decltype(i16)> bytes;
  I16 columns[3];
#pragma GCC unroll 3
  for (int i = 0; i < 3; ++i) {
    columns[i] = thrice_plus(PromoteTo(i16, LoadU(bytes, near + i - 1)), PromoteTo(i16, LoadU(bytes, far + i - 1)));
  }
  const I16 even = ShiftRight<4>(thrice_plus(columns[1], Add(columns[0], even_bias)));
  const I16 odd = ShiftRight<4>(thrice_plus(columns[1], Add(columns[2], odd_bias)));
  return {InterleaveLower(i16, even, odd), InterleaveUpper(i16, even, odd)};
}

struct Rgb {
  I16 red, green, blue;
};

// Factors above one half are split into a whole part and a fraction, so that they fit in 16 bits.
HWY_INLINE Rgb convert_colour(I16 luma, I16 cb, I16 cr) {
  cb = Sub(cb, Set(i16, 128));
  cr = Sub(cr, Set(i16, 128));
  const I16 to_green = repeat_pair(-22554, 65536 - 46802);
  const I32 half = Set(i32, 1 << 15);
  const I16 green = narrow(ShiftRight<16>(Add(dot_pairs(InterleaveLower(i16, cb, cr), to_green), half)),
                           ShiftRight<16>(Add(dot_pairs(InterleaveUpper(i16, cb, cr), to_green), half)));
  return {Add(Add(luma, cr), MulFixedPoint15(cr, Set(i16, 13173))), Add(Sub(luma, cr), green),
          Add(Add(luma, cb), MulFixedPoint15(cb, Set(i16, 25297)))};
}

HWY_INLINE void store_rgb(Widened luma, Widened cb, Widened cr, uint8_t* to) {
  const Rgb lower = convert_colour(luma.lower, cb.lower, cr.lower);
  const Rgb upper = convert_colour(luma.upper, cb.upper, cr.upper);
  StoreInterleaved3(narrow(lower.red, upper.red), narrow(lower.green, upper.green), narrow(lower.blue, upper.blue), u8,
                    to);
}

void to_rgb(const YccRow& row, int64_t width, uint8_t* to) {
  const uint8_t *luma = row.luma, *cb = row.chroma[0], *cr = row.chroma[1];
  if (!cb) {
    for (int64_t x = 0; x < width; x += kVectorBytes) {
      const U8 grey = LoadU(u8, luma + x);
      StoreInterleaved3(grey, grey, grey, u8, to + 3 * x);
    }
  } else if (!row.half_width) {
    for (int64_t x = 0; x < width; x += kVectorBytes) {
      store_rgb(load_widened(luma + x), load_widened(cb + x), load_widened(cr + x), to + 3 * x);
    }
  } else {
    const bool half_height = row.far_chroma[0];
    const uint8_t *far_cb = half_height ? row.far_chroma[0] : cb, *far_cr = half_height ? row.far_chroma[1] : cr;
    const I16 even_bias = Set(i16, half_height ? 8 : 4), odd_bias = Set(i16, half_height ? 7 : 8);
    for (int64_t x = 0; x < width; x += kVectorBytes) {
      store_rgb(load_widened(luma + x), interpolate(cb + x / 2, far_cb + x / 2, even_bias, odd_bias),
                interpolate(cr + x / 2, far_cr + x / 2, even_bias, odd_bias), to + 3 * x);
    }
  }
}

}  // namespace dlio::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
