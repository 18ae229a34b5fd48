#include "engine/codecs/chunk_filters.h"

#include <algorithm>

#include "engine/codecs/checksum.h"
#include "engine/codecs/inflate.h"
#include "engine/limits.h"

namespace dlio {
namespace {

constexpr int64_t kFletcherBytes = 4;

// With the width known, the compiler vectorises this. 0: the width is `any_width`.
template <int kWidth>
void interleave(const uint8_t* __restrict planes, uint8_t* __restrict to, int64_t count, int any_width) {
  const int width = kWidth ? kWidth : any_width;
  for (int64_t i = 0; i < count; ++i) {
    for (int byte = 0; byte < width; ++byte) to[i * width + byte] = planes[byte * count + i];
  }
}

void unshuffle(Bytes planes, uint8_t* to, int width) {
  const int64_t count = planes.size / width;
  const auto run = width == 2 ? interleave<2> : width == 4 ? interleave<4> : width == 8 ? interleave<8> : interleave<0>;
  run(planes.data, to, count, width);
  std::copy(planes.data + count * width, planes.end(), to + count * width);
}

Bytes strip_fletcher32(Bytes bytes) {
  const Bytes body = bytes.slice(0, bytes.size - kFletcherBytes);
  const uint32_t stored = little_endian<uint32_t>(bytes, body.size), sum = fletcher32(body);
  const uint32_t as_before_hdf5_1_6_3 = (sum & 0x00FF00FF) << 8 | (sum >> 8 & 0x00FF00FF);
  if (stored != sum && stored != as_before_hdf5_1_6_3) fail("a chunk fails its Fletcher-32 checksum");
  return body;
}

template <class Word>
void swap_words(uint8_t* data, int64_t size) {
  for (int64_t at = 0; at < size; at += sizeof(Word)) {
    store<Word>(data + at, __builtin_bswap64(load<Word>(data + at)) >> (64 - 8 * sizeof(Word)));
  }
}

}  // namespace

Bytes undo_filters(const ArrayLayout& layout, const Chunk& chunk, Bytes bytes, int64_t size, Pool& pool, Buffer& owner,
                   uint8_t* preferred) {
  std::vector<Filter> filters;
  for (size_t i = 0; i < layout.filters.size(); ++i) {
    const bool does_nothing = layout.filters[i] == Filter::kShuffle && layout.dtype.size == 1;
    if (!(chunk.skipped_filters >> i & 1) && !does_nothing) filters.push_back(layout.filters[i]);
  }
  for (size_t left = filters.size(); left-- > 0;) {
    if (filters[left] == Filter::kForeign) fail("its chunks have a filter that the engine cannot undo");
    if (filters[left] == Filter::kFletcher32) {
      bytes = strip_fletcher32(bytes);
      continue;
    }
    const bool shuffled = filters[left] == Filter::kShuffle;
    if (!shuffled) check_inflatable(bytes.size, size);
    // Filters still to be undone may have added a checksum, or grown what they could not compress.
    const int64_t room = shuffled ? bytes.size : left ? size + size / 512 + 256 : size;
    Buffer output = preferred && left == 0 && room == size ? nullptr : pool.take(room);
    uint8_t* to = output ? output->data() : preferred;
    if (shuffled) {
      unshuffle(bytes, to, layout.dtype.size);
      bytes = {to, room};
    } else {
      bytes = {to, inflate(bytes, filters[left] == Filter::kZlib ? Wrapper::kZlib : Wrapper::kRaw, to, room)};
    }
    owner = std::move(output);
  }
  if (bytes.size < size) fail("a chunk is truncated: it holds ", bytes.size, " bytes of ", size);
  if (!filters.empty() && bytes.size > size)
    fail("a chunk has the wrong length: it holds ", bytes.size, " bytes, not ", size);
  return bytes;
}

// A control byte below 32 announces literal bytes. Any other starts the length and the distance of a repeat.
int64_t decode_lzf(Bytes stream, uint8_t* to, int64_t capacity) {
  int64_t at = 0, written = 0;
  while (at < stream.size) {
    const int control = stream[at++];
    const bool is_literal = control < 32, is_long = control >> 5 == 7;
    if ((is_literal ? control + 1 : 1 + is_long) > stream.size - at) fail("the lzf stream ends early");
    const int64_t length = is_literal ? control + 1 : (control >> 5) + 2 + (is_long ? stream[at++] : 0);
    if (length > capacity - written) fail("the lzf stream is too long");
    const uint8_t* from = stream.data + at;
    if (is_literal) {
      at += length;
    } else {
      const int64_t distance = ((control & 31) << 8 | stream[at++]) + 1;
      if (distance > written) fail("the lzf stream is damaged");
      from = to + written - distance;
    }
    for (int64_t i = 0; i < length; ++i) to[written++] = from[i];  // a repeat may overlap its own output
  }
  return written;
}

void swap_byte_order(uint8_t* data, int64_t size, DType dtype) {
  const int width = dtype.kind == 'c' ? dtype.size / 2 : dtype.size;
  if (width == 2) return swap_words<uint16_t>(data, size);
  if (width == 4) return swap_words<uint32_t>(data, size);
  if (width == 8) return swap_words<uint64_t>(data, size);
  for (int64_t at = 0; at < size; at += width) std::reverse(data + at, data + at + width);
}

}  // namespace dlio
