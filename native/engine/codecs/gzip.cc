#include "engine/codecs/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "engine/limits.h"

#if defined(DLIO_LIBDEFLATE)
#include <libdeflate.h>
#endif

namespace dlio {
namespace {

constexpr const char* kDamagedGzip = "its gzip data is damaged or truncated";
constexpr int64_t kGzipPieceBytes = 1 << 20;
constexpr int64_t kMostMarks = 64;

// Some programs pad a gzip file with zeros.
int64_t leading_zeros(Bytes bytes) {
  return std::find_if(bytes.begin(), bytes.end(), [](uint8_t byte) { return byte; }) - bytes.begin();
}

}  // namespace

int64_t inflate_gzip(Bytes file, uint8_t* to, int64_t capacity) {
  int64_t size = 0;
#if defined(DLIO_LIBDEFLATE)
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> state(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!state) throw std::bad_alloc();
  for (size_t taken, made; !(file = file.from(leading_zeros(file))).empty(); file = file.from(taken), size += made) {
    if (libdeflate_gzip_decompress_ex(state.get(), file.data, file.size, to + size, capacity - size, &taken, &made)) {
      fail(kDamagedGzip);
    }
  }
#else
  MemorySource source({file, nullptr});
  GzipCursor cursor;
  size = cursor.inflate(source, to, capacity);
  if (uint8_t more; cursor.inflate(source, &more, 1)) fail(kDamagedGzip);
#endif
  return size;
}

GzipCursor::GzipCursor() : state_(new z_stream{}) {
  if (inflateInit2(state_.get(), 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
}

// The input is left behind, so that a copy keeps no buffer alive.
GzipCursor::GzipCursor(const GzipCursor& other)
    : state_(new z_stream{}),
      input_offset_(other.input_offset_),
      position_(other.position_),
      is_in_member_(other.is_in_member_) {
  if (inflateCopy(state_.get(), other.state_.get()) != Z_OK) throw std::bad_alloc();
}

GzipCursor::~GzipCursor() { inflateEnd(state_.get()); }

int64_t GzipCursor::inflate(Source& file, uint8_t* to, int64_t size) {
  int64_t done = 0;
  while (done < size && (is_in_member_ || input_offset_ < file.size())) {
    if (input_.bytes.empty() && input_offset_ < file.size()) {
      input_ = file.read(input_offset_, std::min(kGzipPieceBytes, file.size() - input_offset_));
    }
    int64_t taken = is_in_member_ ? 0 : leading_zeros(input_.bytes);
    if (taken == 0) {
      if (!is_in_member_) inflateReset(state_.get());
      state_->next_in = input_.bytes.data;
      state_->avail_in = input_.bytes.size;
      state_->next_out = to + done;
      state_->avail_out = std::min<int64_t>(size - done, 1 << 30);
      const int status = ::inflate(state_.get(), Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) fail(kDamagedGzip);
      is_in_member_ = status == Z_OK;
      taken = input_.bytes.size - state_->avail_in;
      done = state_->next_out - to;
    }
    input_.bytes = input_.bytes.from(taken);
    input_offset_ += taken;
  }
  position_ += done;
  return done;
}

Extent GzipSource::read(int64_t offset, int64_t size) {
  check_inflatable(file_->size(), size);
  const Buffer buffer = pool_.take(size);
  skim(offset, size, size, buffer->data());
  return {{buffer->data(), size}, buffer};
}

void GzipSource::skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to) {
  GzipCursor cursor = cursor_before(offset);
  advance(cursor, offset, nullptr);
  advance(cursor, offset + kept, to);
  advance(cursor, offset + size, nullptr);
  // This also checks the last member's checksum.
  if (uint8_t more; offset + size == size_ && cursor.inflate(*file_, &more, 1)) fail(kDamagedGzip);
}

GzipCursor GzipSource::cursor_before(int64_t offset) {
  std::lock_guard lock(mutex_);
  const auto after = marks_.upper_bound(offset);
  return after == marks_.begin() ? GzipCursor() : std::prev(after)->second;
}

void GzipSource::advance(GzipCursor& cursor, int64_t end, uint8_t* to) {
  const int64_t spacing = std::max(size_ / kMostMarks, kGzipPieceBytes);
  const Buffer dropped = to || cursor.position() == end ? nullptr : pool_.take(kGzipPieceBytes);
  while (cursor.position() < end) {
    const int64_t size = std::min({end - cursor.position(), spacing - cursor.position() % spacing, kGzipPieceBytes});
    if (cursor.inflate(*file_, to ? to : dropped->data(), size) != size) fail(kDamagedGzip);
    if (to) to += size;
    if (cursor.position() % spacing) continue;
    std::lock_guard lock(mutex_);
    marks_.try_emplace(cursor.position(), cursor);
  }
}

}  // namespace dlio
