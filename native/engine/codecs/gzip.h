// Gzip files of any number of members.
#pragma once

#include <map>
#include <mutex>

#include "engine/storage.h"

struct z_stream_s;

namespace dlio {

inline bool is_gzip(Bytes bytes) { return starts_with(bytes, "\x1f\x8b\x08"); }

// Inflates a whole file and gives its size. More than `capacity` is a DataError.
int64_t inflate_gzip(Bytes file, uint8_t* to, int64_t capacity);

// A place in a gzip file. A copy goes on from the same place, and takes about 40 KiB.
class GzipCursor {
 public:
  GzipCursor();
  GzipCursor(const GzipCursor& other);
  ~GzipCursor();

  // Gives how many bytes came, which is less than `size` only at the file's end.
  int64_t inflate(Source& file, uint8_t* to, int64_t size);
  int64_t position() const { return position_; }

 private:
  const std::unique_ptr<z_stream_s> state_;
  Extent input_;               // read, and not yet inflated
  int64_t input_offset_ = 0;   // in the file
  int64_t position_ = 0;       // in inflated bytes
  bool is_in_member_ = false;  // false between members
};

// The inflated bytes of a gzip file. It leaves a few cursors behind, so that a read seldom starts from the beginning.
class GzipSource : public Source {
 public:
  GzipSource(std::shared_ptr<Source> file, int64_t size, Pool& pool)
      : file_(std::move(file)), size_(size), pool_(pool) {}

  int64_t size() override { return size_; }
  Extent read(int64_t offset, int64_t size) override;
  void skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to) override;

 private:
  GzipCursor cursor_before(int64_t offset);
  // Without `to`, the bytes are dropped.
  void advance(GzipCursor& cursor, int64_t end, uint8_t* to);

  const std::shared_ptr<Source> file_;
  const int64_t size_;
  Pool& pool_;
  std::mutex mutex_;
  std::map<int64_t, GzipCursor> marks_;  // by position
};

}  // namespace dlio
