#include "engine/codecs/png_filters.h"

#include <cstdlib>

#include "engine/bytes.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace dlio {
namespace {

enum PngFilter { kNone, kSub, kUp, kAverage, kPaeth };

int paeth(int left, int up, int corner) {
  const int to_left = std::abs(up - corner), to_up = std::abs(left - corner);
  const int to_corner = std::abs(left + up - 2 * corner);
  return to_left <= to_up && to_left <= to_corner ? left : to_up <= to_corner ? up : corner;
}

template <PngFilter kFilter>
void unfilter_bytes(uint8_t* row, const uint8_t* above, int64_t size, int pixel_bytes) {
  for (int64_t i = 0; i < size; ++i) {
    const int left = i < pixel_bytes ? 0 : row[i - pixel_bytes];
    const int corner = i < pixel_bytes ? 0 : above[i - pixel_bytes];
    row[i] += kFilter == kSub ? left : kFilter == kAverage ? (left + above[i]) / 2 : paeth(left, above[i], corner);
  }
}

#if defined(__SSE2__)
__m128i choose(__m128i mask, __m128i yes, __m128i no) {
  return _mm_or_si128(_mm_and_si128(mask, yes), _mm_andnot_si128(mask, no));
}

// Paeth's rule as two comparisons with one threshold, which shortens the chain from each pixel to the next.
__m128i paeth(__m128i left, __m128i up, __m128i corner) {
  const __m128i threshold = _mm_sub_epi16(_mm_sub_epi16(_mm_mullo_epi16(corner, _mm_set1_epi16(3)), up), left);
  const __m128i low = _mm_min_epi16(left, up), high = _mm_max_epi16(left, up);
  return choose(_mm_cmpgt_epi16(threshold, low), choose(_mm_cmpgt_epi16(high, threshold), corner, low), high);
}

// Each pixel needs the one before, so the lanes are one pixel's channels.
template <PngFilter kFilter, int kPixelBytes>
void unfilter_pixels(uint8_t* row, const uint8_t* above, int64_t size) {
  const __m128i zero = _mm_setzero_si128();
  const auto widen = [&](const uint8_t* at) { return _mm_unpacklo_epi8(_mm_cvtsi32_si128(load<int>(at)), zero); };
  __m128i left = zero, corner = zero;
  for (int64_t i = 0; i < size; i += kPixelBytes) {
    const __m128i up = widen(above + i);
    const __m128i guess = kFilter == kSub       ? left
                          : kFilter == kAverage ? _mm_srli_epi16(_mm_add_epi16(left, up), 1)
                                                : paeth(left, up, corner);
    left = _mm_add_epi8(widen(row + i), guess);
    corner = up;
    const int pixel = _mm_cvtsi128_si32(_mm_packus_epi16(left, left));
    std::memcpy(row + i, &pixel, kPixelBytes);
  }
}
#endif

template <PngFilter kFilter>
void unfilter(uint8_t* row, const uint8_t* above, int64_t size, int pixel_bytes) {
#if defined(__SSE2__)
  if (pixel_bytes == 3) return unfilter_pixels<kFilter, 3>(row, above, size);
  if (pixel_bytes == 4) return unfilter_pixels<kFilter, 4>(row, above, size);
#endif
  unfilter_bytes<kFilter>(row, above, size, pixel_bytes);
}

}  // namespace

void unfilter_png_row(int filter, uint8_t* row, const uint8_t* above, int64_t size, int pixel_bytes) {
  switch (filter) {
    case kNone:
      return;
    case kSub:
      return unfilter<kSub>(row, above, size, pixel_bytes);
    case kUp:
      for (int64_t i = 0; i < size; ++i) row[i] += above[i];
      return;
    case kAverage:
      return unfilter<kAverage>(row, above, size, pixel_bytes);
    case kPaeth:
      return unfilter<kPaeth>(row, above, size, pixel_bytes);
    default:
      fail("the PNG is damaged: a row has filter ", filter);
  }
}

}  // namespace dlio
