#include "engine/codecs/tiff_filters.h"

#include <algorithm>

#include "engine/codecs/chunk_filters.h"
#include "engine/memory.h"

namespace dlio {
namespace {

// Each word of a row was stored as its difference from the one `step` words before it.
template <class Word, bool kSwapped>
void add_up_row(const uint8_t* from, uint8_t* to, int64_t count, int64_t step) {
  const auto ordered = [](Word word) -> Word {
    return kSwapped ? __builtin_bswap64(word) >> (64 - 8 * sizeof word) : word;
  };
  for (int64_t channel = 0; channel < step; ++channel) {
    Word sum = 0;
    for (int64_t i = channel; i < count; i += step) {
      sum += ordered(load<Word>(from + i * sizeof sum));
      store(to + i * sizeof sum, ordered(sum));
    }
  }
}

template <class Word>
void undo_predictor_of(Filter filter, bool swapped, Bytes rows, uint8_t* to, int64_t count, int64_t channels) {
  constexpr int kWidth = sizeof(Word);
  for (int64_t at = 0; at < rows.size; at += count * kWidth) {
    if (filter.kind == Filter::kDifferences) {
      (swapped ? add_up_row<Word, true> : add_up_row<Word, false>)(rows.data + at, to + at, count, channels);
      continue;
    }
    // A row of floats has all its highest bytes first, in either byte order, and the differences are between bytes.
    thread_local Scratch scratch;
    uint8_t* planes = scratch.reserve(count * kWidth);
    add_up_row<uint8_t, false>(rows.data + at, planes, count * kWidth, channels);
    for (int64_t i = 0; i < count; ++i) {
      for (int byte = 0; byte < kWidth; ++byte) to[at + i * kWidth + byte] = planes[(kWidth - 1 - byte) * count + i];
    }
    if (swapped) swap_byte_order(to + at, count * kWidth, {'u', kWidth});
  }
}

}  // namespace

// Each code defines a new one: its own string and the first byte of the next. Those bytes already lie together in the
// result, so the table needs only the place at which each code's string began.
int64_t decode_lzw(Bytes stream, uint8_t* to, int64_t capacity) {
  constexpr int kClear = 256, kFirstString = 258, kStrings = 4096 - kFirstString, kQuickBytes = 16;
  if (big_endian(stream, 0, 2) >> 7 != kClear) fail("its LZW data is damaged, or of the kind from before TIFF 5");
  int64_t starts[kStrings + 1], written = 0, count = 0;
  int width = 9;
  for (int64_t bit = 0; written < capacity && bit + width <= 8 * stream.size;) {
    const int64_t at = bit >> 3, left = stream.size - at;
    const uint32_t word = left >= 4 ? __builtin_bswap32(load<uint32_t>(stream.data + at))
                                    : big_endian(stream, at, left) << 8 * (4 - left);
    const int code = word << (bit & 7) >> (32 - width);
    bit += width;
    if (code == kClear) {
      count = 0, width = 9;
      continue;
    }
    if (count <= kStrings) starts[count] = written;
    if (code < kClear) {
      to[written++] = code;
    } else {
      const int string = code - kFirstString;
      if (string < 0 || string >= count) break;  // the end, or damage
      const int64_t from = starts[string], length = starts[string + 1] + 1 - from;
      if (length > capacity - written) fail("its LZW data is damaged or too long");
      if (length <= kQuickBytes && capacity - written >= kQuickBytes) {
        std::memmove(to + written, to + from, kQuickBytes);
      } else {
        std::memmove(to + written, to + from, length);
      }
      if (string == count - 1) to[written + length - 1] = to[from];  // the newest string ends with its own first byte
      written += length;
    }
    if (++count + kFirstString == 1 << width && width < 12) ++width;
  }
  return written;
}

// A signed byte announces that many literal bytes and one more, or, if negative, as many copies of one byte.
int64_t decode_packbits(Bytes stream, uint8_t* to, int64_t capacity) {
  int64_t written = 0;
  for (int64_t at = 0; at < stream.size - 1 && written < capacity;) {
    const int control = int8_t(stream[at++]), length = std::abs(control) + 1;
    if (control == INT8_MIN) continue;
    if (length > capacity - written) fail("its PackBits data is damaged or too long");
    const Bytes stored = stream.slice(at, control < 0 ? 1 : length);
    control < 0 ? std::fill_n(to + written, length, stored[0]) : std::copy_n(stored.data, length, to + written);
    at += stored.size;
    written += length;
  }
  return written;
}

void undo_predictor(Filter filter, const ArrayLayout& layout, Bytes rows, uint8_t* to) {
  const Shape& chunk = layout.chunk_shape;
  const int width = layout.dtype.size;
  const size_t row_axes = filter.parameter ? 2 : 1;
  if (chunk.size() < row_axes || width > 8) fail("its predictor does not fit its samples");
  const int64_t channels = filter.parameter ? chunk.back() : 1, count = chunk[chunk.size() - row_axes] * channels;
  if (rows.size % (count * width)) fail("a strip or tile is damaged: it ends within a row");
  const auto run = width == 1   ? undo_predictor_of<uint8_t>
                   : width == 2 ? undo_predictor_of<uint16_t>
                   : width == 4 ? undo_predictor_of<uint32_t>
                                : undo_predictor_of<uint64_t>;
  run(filter, layout.swapped, rows, to, count, channels);
}

}  // namespace dlio
