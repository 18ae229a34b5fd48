// Brings one span of samples from its file into memory.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>

#include "engine/catalog.h"
#include "engine/codecs/records.h"
#include "engine/codecs/tfrecord.h"
#include "engine/storage.h"
#include "engine/transforms/render.h"

namespace dlio {

// `array_dtype` is set for TFRecord only. See `Reader.has_shape_features`.
struct ReadOptions : ExampleKeys {
  // For files that have no layout in the index. See `Reader.engine_parser`.
  enum Parser { kImage, kNpy, kNpz, kTfRecord, kHdf5, kTiff, kDescribed, kLibrary };

  bool parser_may_decline() const { return parser == kHdf5 || parser == kTiff; }

  Parser parser = kImage;
  std::optional<int> sample_axis;
  bool encoded = false;  // an Example's byte string is an image file
  bool sample_fills_file = true;
  bool checksum = true;
  bool decode = true;
  int64_t handed_bytes = 0;  // of each sample, when not decoding
  int64_t head_bytes = 0;    // how many of them are fetched ones. The rest are zero
};

struct Item {
  Sample sample;
  std::optional<int64_t> label;
  std::exception_ptr error;  // of this sample alone
};

// A span's samples: a block with samples on its first axis, or else items.
struct Loaded {
  std::optional<Array> block;
  std::vector<int64_t> block_labels;
  std::vector<Item> items;
  std::vector<Buffer> owners;
  bool in_batch = false;  // put straight into their slots. Without decoding there is then no block

  Item item(int64_t index) const;
  void add_copy(Sample sample, std::optional<int64_t> label, Pool& pool);
  int64_t held_bytes() const;
};

// What a read may need besides the bytes of its own file. The stream keeps both open from span to span.
struct OtherSources {
  std::function<std::shared_ptr<Source>(const std::string& path, uint32_t stamp)> linked;
  std::function<std::shared_ptr<Source>(int64_t size)> inflated;  // the file itself, as a `GzipSource` of that size
};

class Fetch {
 public:
  // Offers the slots of a batch for samples of this type and shape, or null.
  using Shortcut = std::function<uint8_t*(DType, const Shape&)>;

  Fetch(const ReadOptions& options, Pool& pool, const Span& span) : options_(options), pool_(pool), span_(span) {}

  // Both run on a read thread. One of them is called.
  void read(Source& file, const Layout& layout, const OtherSources& others, const Shortcut& shortcut);
  // Returns false, with nothing loaded, for a file that is left to its library.
  bool read_unindexed(Source& file, int64_t transfer_bytes, const Shortcut& shortcut);

  bool needs_unpacking() const { return bool(unpack_); }
  // Runs on a decode thread.
  void unpack(const Shortcut& shortcut);

  Loaded loaded;

 private:
  uint8_t* take_slots(DType dtype, Shape shape, const Shortcut& shortcut);
  bool read_hdf5(Source& file, const Shortcut& shortcut);
  bool read_tiff(Source& file, const Shortcut& shortcut);
  void read_array(Source& file, ChunkedRead chunks, const Shortcut& shortcut);
  void read_linked(const LinkedLayout& layout, const OtherSources& others, const Shortcut& shortcut);
  void read_gzip_records(Source& file, const Layout& layout, const OtherSources& others, const Shortcut& shortcut);
  void read_only_record(Source& file, const Shortcut& shortcut);
  void read_records(Source& file, const RecordLayout& layout, const Shortcut& shortcut);
  void add_bare_record(Bytes record, const RecordLayout& layout);
  void add_tfrecord(Bytes frame);
  void keep_heads(const std::vector<Bytes>& records);
  void skim(Source& file, const std::vector<ByteRange>& ranges, const Shortcut& shortcut);
  int64_t read_label(Source& file, ArrayLayout layout);
  void add_bytes(Bytes bytes, bool encoded);

  const ReadOptions& options_;
  Pool& pool_;
  const Span span_;
  std::function<void(const Shortcut&)> unpack_;  // what the read has left for a decode thread
};

}  // namespace dlio
