#include "engine/transforms/resize_kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>

#include "engine/bytes.h"

#define DLIO_AVX2 __attribute__((target("avx2")))

namespace dlio {
namespace {

int32_t weight_pair(const int16_t* weights) { return load<int32_t>(reinterpret_cast<const uint8_t*>(weights)); }

DLIO_AVX2 __m256i load32(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
DLIO_AVX2 __m128i load16(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

DLIO_AVX2 __m256i add_products(__m256i sum, __m256i pairs, __m256i weights) {
  return _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, weights));
}

DLIO_AVX2 __m256i to_bytes(const __m256i sums[4]) {
  return _mm256_packus_epi16(
      _mm256_packs_epi32(_mm256_srai_epi32(sums[0], kWeightBits), _mm256_srai_epi32(sums[1], kWeightBits)),
      _mm256_packs_epi32(_mm256_srai_epi32(sums[2], kWeightBits), _mm256_srai_epi32(sums[3], kWeightBits)));
}

}  // namespace

DLIO_AVX2 int64_t blend_rows_avx2(const uint8_t* top, int64_t row_stride, const int16_t* weights, int count,
                                  int64_t size, uint8_t* to) {
  if (size < 32) return 0;
  const __m256i zero = _mm256_setzero_si256(), bias = _mm256_set1_epi32(kRoundingBias);
  for (int64_t next = 0; next < size; next += 32) {
    const int64_t x = std::min(next, size - 32);
    __m256i sums[4] = {bias, bias, bias, bias};
    for (int k = 0; k < count; k += 2) {
      const __m256i upper = load32(top + k * row_stride + x);
      const __m256i lower = load32(top + std::min(k + 1, count - 1) * row_stride + x);
      const __m256i pair = _mm256_set1_epi32(weight_pair(weights + k));
      const __m256i low = _mm256_unpacklo_epi8(upper, lower), high = _mm256_unpackhi_epi8(upper, lower);
      sums[0] = add_products(sums[0], _mm256_unpacklo_epi8(low, zero), pair);
      sums[1] = add_products(sums[1], _mm256_unpackhi_epi8(low, zero), pair);
      sums[2] = add_products(sums[2], _mm256_unpacklo_epi8(high, zero), pair);
      sums[3] = add_products(sums[3], _mm256_unpackhi_epi8(high, zero), pair);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + x), to_bytes(sums));
  }
  return size;
}

// Eight pixels are made at a time, pixel i in the low half of a register and pixel i + 4 in the high half.
std::vector<int32_t> spread_for_avx2(const FixedTaps& taps) {
  const int64_t pixels = taps.starts.size() / 8 * 8;
  std::vector<int32_t> spread(pixels * taps.stride * 2);
  auto next = spread.begin();
  for (int64_t x = 0; x < pixels; x += 8) {
    for (int64_t k = 0; k < taps.stride; k += 4) {
      for (int i = 0; i < 4; ++i) {
        for (int64_t pair : {k, k + 2}) {
          for (int64_t pixel : {x + i, x + i + 4}) {
            next = std::fill_n(next, 4, weight_pair(&taps.weights[pixel * taps.stride + pair]));
          }
        }
      }
    }
  }
  return spread;
}

DLIO_AVX2 int64_t blend_rgb_avx2(const uint8_t* row, const FixedTaps& taps, const std::vector<int32_t>& spread,
                                 uint8_t* to) {
  // From four RGB pixels to 16-bit pairs: R0 R1 G0 G1 B0 B1, and the same for pixels 2 and 3.
  const __m256i first_two =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
  const __m256i last_two =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
  const __m256i drop_padding =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
  const __m256i join_halves = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7), bias = _mm256_set1_epi32(kRoundingBias);

  const int64_t pixels = taps.starts.size() / 8 * 8, stride = taps.stride;
  const int32_t *weights = spread.data(), *starts = taps.starts.data();
  for (int64_t x = 0; x < pixels; x += 8) {
    __m256i sums[4] = {bias, bias, bias, bias};
    for (int64_t k = 0; k < stride; k += 4) {
      for (int i = 0; i < 4; ++i, weights += 16) {
        const __m256i input = _mm256_inserti128_si256(_mm256_castsi128_si256(load16(row + 3 * (starts[x + i] + k))),
                                                      load16(row + 3 * (starts[x + i + 4] + k)), 1);
        sums[i] = add_products(sums[i], _mm256_shuffle_epi8(input, first_two), load32(weights));
        sums[i] = add_products(sums[i], _mm256_shuffle_epi8(input, last_two), load32(weights + 8));
      }
    }
    const __m256i rgb = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(to_bytes(sums), drop_padding), join_halves);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 3 * x), _mm256_castsi256_si128(rgb));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to + 3 * x + 16), _mm256_extracti128_si256(rgb, 1));
  }
  return pixels;
}

}  // namespace dlio
#else
namespace dlio {

int64_t blend_rows_avx2(const uint8_t*, int64_t, const int16_t*, int, int64_t, uint8_t*) { return 0; }
int64_t blend_rgb_avx2(const uint8_t*, const FixedTaps&, const std::vector<int32_t>&, uint8_t*) { return 0; }
std::vector<int32_t> spread_for_avx2(const FixedTaps&) { return {}; }

}  // namespace dlio
#endif
