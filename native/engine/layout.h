// Where the samples of one file lie. dlio_imagepipe/readers/layout.py writes these words and explains the fields.
#pragma once

#include <memory>
#include <optional>

#include "engine/array.h"
#include "engine/bytes.h"
#include "engine/storage.h"

namespace dlio {

constexpr size_t kMostFilters = 32;

struct Filter {
  enum Kind {
    kZlib = 1,
    kShuffle,
    kFletcher32,
    kRawDeflate,
    kLzf,
    kLz4,
    kZstd,
    kBlosc,
    kBitshuffle,
    kBitshuffleLz4,
    kBitshuffleZstd,
    kLzw,
    kPackBits,
    kDifferences,
    kFloatDifferences,
    kForeign
  };

  Filter(Kind kind, uint32_t parameter = 0) : kind(kind), parameter(parameter) {}
  static Filter of_word(int64_t word);
  int64_t word() const { return int64_t{parameter} << 8 | kind; }

  Kind kind;
  // For kBitshuffle, the elements of a block, which its chunks do not tell; 0 is the default.
  // For the differences, 1 if the last axis holds a pixel's channels, and 0 if it holds a row's pixels.
  uint32_t parameter;
};

using SharedWords = std::shared_ptr<const std::vector<int64_t>>;

// In `Chunk::skipped_filters`, above the filters' bits: the chunk may end where the array does, as a last strip may.
constexpr int64_t kShortChunk = int64_t{1} << kMostFilters;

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
  SharedWords owner;  // of `chunk_table`, unless that lies in the index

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

// What one linked array gives to a span: a box of the same shape in each of `count` samples.
struct LinkedPart {
  std::string path;
  uint32_t stamp;
  ArrayLayout array;
  int64_t array_first;
  int64_t first, step, count;  // in the span
  Shape corner;                // of the box
};

struct LinkedLayout {
  DType dtype;
  int64_t fill;  // an element that no part covers
  Shape sample_shape;
  Words table;    // a row for each part, sorted by first sample
  Words sources;  // the files and the layouts that the rows point to
  SharedWords owner;

  // In the order in which they are to be written, since they may overlap.
  std::vector<LinkedPart> parts(int64_t first, int64_t count) const;
};

// Row groups. The engine can fetch their bytes, but only the reader's library can decode them.
struct GroupLayout {
  Words unit_starts, group_starts;  // the first sample of each, and then the number of samples
  Words range_starts;               // the first of each group's ranges, and then the number of ranges
  Words range_table;                // an offset and a size for each range

  // Of all groups that hold any of these samples. Adjacent ranges are joined.
  std::vector<ByteRange> ranges(int64_t first, int64_t count) const;
};

struct Layout {
  enum Kind { kArray = 1, kRecords, kOpaque, kLinked, kGzipRecords, kGroups };

  // The words must outlive the layout. They come from a cache file, so nothing in them is trusted.
  explicit Layout(Words words, Bytes patch = {});
  ArrayLayout array() const;
  RecordLayout records() const;  // valid as long as this layout is. A gzip file's offsets count inflated bytes
  LinkedLayout linked() const;
  GroupLayout groups() const;  // valid as long as this layout is
  // Where `units` units end, of which the first holds `sample`.
  int64_t end_of_units(int64_t sample, int64_t units) const;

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
