#include "engine/codecs/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <new>

#if defined(DLIO_LIBDEFLATE)
#include <libdeflate.h>
#endif

namespace dlio {
namespace {

struct Progress {
  int64_t written;
  bool ended;
};

Progress run_zlib(Bytes stream, Wrapper wrapper, uint8_t* to, int64_t capacity) {
  z_stream state{};
  if (inflateInit2(&state, wrapper == Wrapper::kZlib ? MAX_WBITS : -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  state.next_in = stream.data;
  state.next_out = to;
  int status = Z_OK;
  while (status == Z_OK) {  // zlib counts in 32 bits
    state.avail_in = std::min<int64_t>(stream.end() - state.next_in, 1 << 30);
    state.avail_out = std::min<int64_t>(to + capacity - state.next_out, 1 << 30);
    status = ::inflate(&state, Z_NO_FLUSH);
  }
  const int64_t written = state.next_out - to;
  inflateEnd(&state);
  return {written, status == Z_STREAM_END};
}

#if defined(DLIO_LIBDEFLATE)
Progress run_libdeflate(Bytes stream, Wrapper wrapper, uint8_t* to, int64_t capacity) {
  thread_local const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> state(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!state) throw std::bad_alloc();
  const auto run = wrapper == Wrapper::kZlib ? libdeflate_zlib_decompress : libdeflate_deflate_decompress;
  size_t written = 0;
  const bool ended = run(state.get(), stream.data, stream.size, to, capacity, &written) == LIBDEFLATE_SUCCESS;
  return {int64_t(written), ended};
}
#endif

}  // namespace

int64_t inflate(Bytes stream, Wrapper wrapper, uint8_t* to, int64_t capacity) {
#if defined(DLIO_LIBDEFLATE)
  const Progress progress = run_libdeflate(stream, wrapper, to, capacity);
#else
  const Progress progress = run_zlib(stream, wrapper, to, capacity);
#endif
  if (!progress.ended) fail("its compressed data is damaged or truncated");
  return progress.written;
}

int64_t inflate_prefix(Bytes start, Wrapper wrapper, uint8_t* to, int64_t capacity) {
  return run_zlib(start, wrapper, to, capacity).written;
}

std::string inflater_name() {
#if defined(DLIO_LIBDEFLATE)
  return "libdeflate " LIBDEFLATE_VERSION_STRING;
#else
  return std::string("zlib ") + zlibVersion();
#endif
}

}  // namespace dlio
