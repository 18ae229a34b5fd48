#include "engine/codecs/chunk_filters.h"

#include <algorithm>

#include "engine/codecs/checksum.h"
#include "engine/codecs/compressors.h"
#include "engine/codecs/inflate.h"
#include "engine/codecs/tiff_filters.h"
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

// Gives the size of the result.
int64_t undo(Filter filter, const ArrayLayout& layout, Bytes bytes, uint8_t* to, int64_t room) {
  const int width = layout.dtype.size;
  switch (filter.kind) {
    case Filter::kShuffle:
      unshuffle(bytes, to, width);
      return bytes.size;
    case Filter::kZlib:
      return inflate(bytes, Wrapper::kZlib, to, room);
    case Filter::kRawDeflate:
      return inflate(bytes, Wrapper::kRaw, to, room);
    case Filter::kLzf:
      return decode_lzf(bytes, to, room);
    case Filter::kLz4:
      return decode_lz4(bytes, to, room);
    case Filter::kZstd:
      return decode_zstd(bytes, to, room);
    case Filter::kBlosc:
      return decode_blosc(bytes, to, room);
    case Filter::kBitshuffle:
    case Filter::kBitshuffleLz4:
    case Filter::kBitshuffleZstd:
      return decode_bitshuffle(filter, width, bytes, to, room);
    case Filter::kLzw:
      return decode_lzw(bytes, to, room);
    case Filter::kPackBits:
      return decode_packbits(bytes, to, room);
    case Filter::kDifferences:
    case Filter::kFloatDifferences:
      undo_predictor(filter, layout, bytes, to);
      return bytes.size;
    default:
      fail("its chunks have a filter that the engine cannot undo");
  }
}

bool compresses(Filter filter) {
  return filter.kind != Filter::kShuffle && filter.kind != Filter::kFletcher32 && filter.kind != Filter::kBitshuffle &&
         filter.kind != Filter::kDifferences && filter.kind != Filter::kFloatDifferences;
}

std::optional<Filter> engine_filter(const Hdf5Filter& filter, int width) {
  const auto& [code, given] = filter;
  const auto parameter = [&given = given](size_t place) { return place < given.size() ? given[place] : 0; };
  if (code == 1) return Filter::kZlib;
  if (code == 2 && parameter(0) == uint32_t(width)) return Filter::kShuffle;
  if (code == 3) return Filter::kFletcher32;
  if (code == 32000) return Filter::kLzf;
  if (code == 32001) return Filter::kBlosc;
  if (code == 32004) return Filter::kLz4;
  if (code == 32015) return Filter::kZstd;
  // Bitshuffle's parameters are its version in two parts, the element's size, the block's elements and the compressor.
  if (code != 32008 || parameter(2) != uint32_t(width)) return std::nullopt;
  if (parameter(4) == 0) return Filter(Filter::kBitshuffle, parameter(3));
  if (parameter(4) == 2) return Filter::kBitshuffleLz4;
  if (parameter(4) == 3) return Filter::kBitshuffleZstd;
  return std::nullopt;
}

}  // namespace

std::optional<std::vector<Filter>> engine_filters(const std::vector<Hdf5Filter>& stored, int width) {
  std::vector<Filter> filters;
  for (const Hdf5Filter& one : stored) {
    const std::optional<Filter> filter = engine_filter(one, width);
    if (!filter) return std::nullopt;
    filters.push_back(*filter);
  }
  // Between two compressors a chunk's size has no bound that could be checked.
  if (filters.size() > kMostFilters || std::count_if(filters.begin(), filters.end(), compresses) > 1) return {};
  return filters;
}

Bytes undo_filters(const ArrayLayout& layout, const Chunk& chunk, Bytes bytes, int64_t size, Pool& pool, Buffer& owner,
                   uint8_t* preferred, int64_t spare_bytes) {
  std::vector<Filter> filters;
  for (size_t i = 0; i < layout.filters.size(); ++i) {
    const bool does_nothing = layout.filters[i].kind == Filter::kShuffle && layout.dtype.size == 1;
    if (!(chunk.skipped_filters >> i & 1) && !does_nothing) filters.push_back(layout.filters[i]);
  }
  for (size_t left = filters.size(); left-- > 0;) {
    const Filter filter = filters[left];
    if (filter.kind == Filter::kFletcher32) {
      bytes = strip_fletcher32(bytes);
      continue;
    }
    if (filter.kind == Filter::kZlib || filter.kind == Filter::kRawDeflate) check_inflatable(bytes.size, size);
    const auto adds_checksum = [](Filter earlier) { return earlier.kind == Filter::kFletcher32; };
    const int64_t checksums = std::count_if(filters.begin(), filters.begin() + left, adds_checksum);
    const int64_t room = compresses(filter) ? size + spare_bytes + checksums * kFletcherBytes : bytes.size;
    Buffer output = preferred && left == 0 && room == size ? nullptr : pool.take(room);
    uint8_t* to = output ? output->data() : preferred;
    bytes = {to, undo(filter, layout, bytes, to, room)};
    owner = std::move(output);
  }
  if (bytes.size < size) fail("a chunk is truncated: it holds ", bytes.size, " bytes of ", size);
  if (!filters.empty() && bytes.size > size + spare_bytes)
    fail("a chunk has the wrong length: it holds ", bytes.size, " bytes, not ", size);
  return bytes;
}

void swap_byte_order(uint8_t* data, int64_t size, DType dtype) {
  const int width = dtype.kind == 'c' ? dtype.size / 2 : dtype.size;
  if (width == 2) return swap_words<uint16_t>(data, size);
  if (width == 4) return swap_words<uint32_t>(data, size);
  if (width == 8) return swap_words<uint64_t>(data, size);
  for (int64_t at = 0; at < size; at += width) std::reverse(data + at, data + at + width);
}

}  // namespace dlio
