// Where the samples of one file lie. dlio_imagepipe/readers/layout.py writes these words and explains the fields.
#pragma once

#include <memory>
#include <optional>

#include "engine/array.h"
#include "engine/bytes.h"

namespace dlio {

enum class Filter { kZlib = 1, kShuffle, kFletcher32, kRawDeflate, kForeign };

using SharedWords = std::shared_ptr<const std::vector<int64_t>>;

struct Chunk {
  int64_t offset = 0;
  int64_t size = 0;  // 0: never written
  int64_t skipped_filters = 0;
};

struct ArrayLayout {
  DType dtype;
  bool swapped = false;
  int sample_axis = -1;  // -1: the whole array is one sample
  bool transposed = false;
  int64_t header_bytes = 0;
  std::optional<uint32_t> crc32;
  int64_t fill = 0;
  std::vector<Filter> filters;
  Shape shape;
  Shape chunk_shape;
  Words chunk_table;  // empty: `only_chunk` is the array
  Chunk only_chunk;
  SharedWords owner;  // of `chunk_table`, if the layout was patched

  Shape grid() const;
  Chunk chunk(int64_t index) const;
};

struct RecordLayout {
  enum Framing { kBare, kTfRecord };

  Framing framing = kBare;
  Words offsets;
  Words sizes;  // empty: each record ends at the next offset
  // What a bare record holds.
  std::optional<DType> dtype;  // none: an image file
  bool swapped = false;
  Shape shape;  // -1: a side that follows from the record's size

  Chunk record(int64_t index) const;
};

struct Layout {
  enum Kind { kArray = 1, kRecords, kOpaque };

  // The words must outlive the layout. They come from a cache file, so nothing in them is trusted.
  explicit Layout(Words words, Bytes patch = {});
  ArrayLayout array() const;
  RecordLayout records() const;  // valid as long as this layout is

  Kind kind;
  int64_t count;
  int64_t unit_samples;
  int64_t sample_bytes;
  bool by_library;
  Words body;
  SharedWords owner;  // of `body`, if the layout was patched
};

// The layout that a patch of dlio_imagepipe/dataset/index/layouts.py makes of `base`. Other data may follow either, and
// neither is trusted.
std::vector<int64_t> patched(Words base, Bytes patch);

}  // namespace dlio
