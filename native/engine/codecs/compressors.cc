#include "engine/codecs/compressors.h"

#include <blosc.h>
#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "engine/codecs/bitshuffle.h"
#include "engine/memory.h"

namespace dlio {
namespace {

// What the LZ4 and the bitshuffle filter write: the plain size, the plain size of a block, then each block's stored
// size and bytes.
struct Blocks {
  Blocks(Bytes stream, int64_t capacity) : rest(stream.from(12)), block_bytes(big_endian(stream, 8, 4)) {
    const uint64_t declared = __builtin_bswap64(little_endian<uint64_t>(stream, 0));
    if (declared > uint64_t(capacity)) fail("a chunk has the wrong length: it declares ", declared, " bytes");
    size = declared;
  }

  Bytes next() {
    const Bytes block = rest.slice(4, big_endian(rest, 0, 4));
    rest = rest.from(4 + block.size);
    return block;
  }

  Bytes rest;
  int64_t block_bytes;
  int64_t size;
};

void decode_lz4_block(Bytes block, uint8_t* to, int64_t size) {
  if (std::max(block.size, size) > INT_MAX ||
      LZ4_decompress_safe(as_text(block).data(), reinterpret_cast<char*>(to), block.size, size) != size) {
    fail("a chunk's LZ4 data is damaged or truncated");
  }
}

// Calls planes(bytes) for each block in turn. Gives the bytes that were done: up to 7 elements are in no block.
template <class Planes>
int64_t unshuffle_blocks(int64_t size, int64_t block_elements, int width, uint8_t* to, const Planes& planes) {
  const int64_t block = block_elements ? block_elements : std::max(8192 / width / 8 * 8, 128);
  if (size % width || block % 8) fail("a chunk's bitshuffle blocks do not fit its elements");
  const int64_t count = size / width / 8 * 8;
  for (int64_t done = 0; done < count; done += block) {
    const int64_t elements = std::min(block, count - done);
    unshuffle_bits(planes(elements * width), to + done * width, elements, width);
  }
  return count * width;
}

}  // namespace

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

int64_t decode_lz4(Bytes stream, uint8_t* to, int64_t capacity) {
  Blocks blocks(stream, capacity);
  if (blocks.block_bytes == 0) fail("a chunk's LZ4 data is damaged or truncated");
  for (int64_t done = 0; done < blocks.size; done += blocks.block_bytes) {
    const int64_t size = std::min(blocks.block_bytes, blocks.size - done);
    const Bytes block = blocks.next();
    block.size == size ? void(std::copy_n(block.data, size, to + done)) : decode_lz4_block(block, to + done, size);
  }
  return blocks.size;
}

int64_t decode_zstd(Bytes stream, uint8_t* to, int64_t capacity) {
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> state(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!state) throw std::bad_alloc();
  const size_t size = ZSTD_decompressDCtx(state.get(), to, capacity, stream.data, stream.size);
  if (ZSTD_isError(size)) fail("a chunk's Zstandard data is damaged or too long (", ZSTD_getErrorName(size), ")");
  return size;
}

int64_t decode_blosc(Bytes stream, uint8_t* to, int64_t capacity) {
  size_t size = 0;
  if (blosc_cbuffer_validate(stream.data, stream.size, &size) != 0 || size > size_t(capacity) ||
      blosc_decompress_ctx(stream.data, to, size, 1) != int64_t(size)) {
    fail("a chunk's Blosc data is damaged, truncated or too long");
  }
  return size;
}

int64_t decode_bitshuffle(Filter filter, int width, Bytes stream, uint8_t* to, int64_t capacity) {
  if (filter.kind == Filter::kBitshuffle) {
    const int64_t size = stream.size;
    if (size > capacity) fail("a chunk has the wrong length: it holds ", size, " bytes");
    const int64_t done = unshuffle_blocks(size, filter.parameter, width, to, [&](int64_t bytes) {
      return std::exchange(stream, stream.from(bytes)).data;
    });
    std::copy(stream.begin(), stream.end(), to + done);
    return size;
  }
  Blocks blocks(stream, capacity);
  const int64_t done = unshuffle_blocks(blocks.size, blocks.block_bytes / width, width, to, [&](int64_t bytes) {
    thread_local Scratch scratch;  // a block is 8 KiB as a rule, and stays in the cache
    uint8_t* planes = scratch.reserve(bytes);
    if (filter.kind == Filter::kBitshuffleLz4) {
      decode_lz4_block(blocks.next(), planes, bytes);
    } else if (decode_zstd(blocks.next(), planes, bytes) != bytes) {
      fail("a chunk's Zstandard data is truncated");
    }
    return planes;
  });
  std::copy_n(blocks.rest.slice(0, blocks.size - done).data, blocks.size - done, to + done);
  return blocks.size;
}

}  // namespace dlio
