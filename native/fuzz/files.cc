// NPY, ZIP, HDF5, TIFF, TFRecord and chunk assembly, entered where a read thread enters them.
#include <algorithm>

#include "engine/codecs/gzip.h"
#include "engine/codecs/hdf5.h"
#include "engine/codecs/linked.h"
#include "engine/codecs/parquet.h"
#include "engine/codecs/tiff.h"
#include "engine/fetch.h"
#include "fuzz/fuzz.h"

namespace dlio::fuzz {
namespace {

enum Switch { kChecksum = 1, kLabel = 2, kShortcut = 4, kFirstAxis = 8, kLastAxis = 16, kFramed = 32, kRaw = 64 };

Pool& pool() {
  static const auto shared = std::make_shared<Pool>(8, 0);
  return *shared;
}

// Like a real file, it gives each read a buffer of its own.
class CopyingSource : public Source {
 public:
  explicit CopyingSource(Bytes content) : content_(content) {}
  int64_t size() override { return content_.size; }
  Extent read(int64_t offset, int64_t size) override {
    const Bytes bytes = content_.slice(offset, size);
    const Buffer buffer = pool().take(size);
    std::copy(bytes.begin(), bytes.end(), buffer->data());
    return {{buffer->data(), size}, buffer};
  }

 private:
  Bytes content_;
};

ReadOptions options_from(int switches) {
  ReadOptions options;
  options.key = "x";
  options.checksum = switches & kChecksum;
  options.decode = !(switches & kRaw);
  options.handed_bytes = 16;
  options.head_bytes = 12;
  if (switches & kLabel) options.label_key = "y";
  if (switches & (kFirstAxis | kLastAxis)) options.sample_axis = switches & kFirstAxis ? 0 : -1;
  return options;
}

// `start(fetch, shortcut)` reads. The samples are then unpacked and copied out.
template <class Start>
void fetch_samples(const ReadOptions& options, int switches, const Span& span, const Start& start) {
  std::vector<uint8_t> slots;
  Fetch fetch(options, pool(), span);
  const auto shortcut = [&](DType dtype, const Shape& shape) -> uint8_t* {
    const int64_t sample_bytes = byte_count(shape, dtype.size);
    if (!(switches & kShortcut) || sample_bytes > kLargeBytes / span.count) return nullptr;
    slots.resize(sample_bytes * span.count);
    return slots.data();
  };
  start(fetch, shortcut);
  if (fetch.needs_unpacking()) fetch.unpack(shortcut);
  const Loaded& loaded = fetch.loaded;
  if (loaded.in_batch && !options.decode) return;
  expect((loaded.block ? loaded.block->shape[0] : int64_t(loaded.items.size())) == span.count, "every sample comes");
  for (int64_t i = 0; i < span.count; ++i) {
    const Item item = loaded.item(i);
    if (item.error) std::rethrow_exception(item.error);
    dense_copy(item.sample.array);
  }
}

// Only with deflate does a chunk's stored size bound what it may declare.
bool has_large_chunks(const ArrayLayout& array) {
  const auto is_unbounded = [](Filter filter) { return filter.kind > Filter::kRawDeflate; };
  return std::any_of(array.filters.begin(), array.filters.end(), is_unbounded) &&
         byte_count(array.chunk_shape, array.dtype.size) + array.header_bytes > kLargeBytes;
}

void unindexed(ReadOptions::Parser parser, int switches, Bytes content) {
  ReadOptions options = options_from(switches);
  options.parser = parser;
  CopyingSource file(content);
  fetch_samples(options, switches, {0, 0, 1}, [&](Fetch& fetch, const Fetch::Shortcut& shortcut) {
    if (!fetch.read_unindexed(file, 0, shortcut)) fail("it is left to its library");
  });
}

}  // namespace

void npy(Bytes input) {
  const int switches = take_byte(input);
  unindexed(ReadOptions::kNpy, switches, input);
}

void npz(Bytes input) {
  const int switches = take_byte(input);
  unindexed(ReadOptions::kNpz, switches, input);
}

void hdf5(Bytes input) {
  const int switches = take_byte(input);
  CopyingSource file(input);
  Hdf5File parsed(file);
  for (const char* key : {"x", switches & kLabel ? "y" : "x"}) {
    const ArrayLayout layout = parsed.describe(key);
    if (byte_count(layout.shape, layout.dtype.size) > kLargeBytes || has_large_chunks(layout)) return;
  }
  unindexed(ReadOptions::kHdf5, switches, input);
}

void tiff(Bytes input) {
  const int switches = take_byte(input);
  CopyingSource file(input);
  const ArrayLayout layout = describe_tiff(file);
  if (byte_count(layout.shape, layout.dtype.size) > kLargeBytes ||
      byte_count(layout.chunk_shape, layout.dtype.size) > kLargeBytes)
    return;
  unindexed(ReadOptions::kTiff, switches, input);
}

void parquet(Bytes input) {
  const ParquetFooter footer = parse_parquet_footer(input);
  const std::string written = write_parquet_footer(footer, input);
  const std::vector<uint8_t> stored(written.begin(), written.end());
  const ParquetFooter again = parse_parquet_footer(view(stored));
  expect(again.schema == footer.schema && again.rows == footer.rows && again.groups.size() == footer.groups.size(),
         "a footer that we wrote is read back as it was");
}

// Unless it is `kFramed`, the input is a bare record, whose length a mutation may change freely.
void tfrecord(Bytes input) {
  const int switches = take_byte(input);
  if (switches & kFramed) return unindexed(ReadOptions::kTfRecord, switches, input);
  std::vector<uint8_t> frame(12 + input.size + 4);
  store(frame.data(), input.size);
  std::copy(input.begin(), input.end(), frame.begin() + 12);
  unindexed(ReadOptions::kTfRecord, switches & ~kChecksum, view(frame));
}

void chunks(Bytes input) {
  const int first = take_byte(input), count = 1 + take_byte(input), switches = take_byte(input);
  const std::vector<int64_t> words = take_words(input);
  const Layout layout(view(words));
  if (layout.kind == Layout::kArray) {
    const ArrayLayout array = layout.array();
    if (ChunkedRead(array, first, count).region_bytes() > kLargeBytes || has_large_chunks(array)) return;
  }
  if (layout.kind == Layout::kLinked) {
    if (LinkedRead(layout.linked(), first, count).bytes() > kLargeBytes) return;
    for (const LinkedPart& part : layout.linked().parts(first, count)) {
      if (has_large_chunks(part.array)) return;
    }
  }
  const ReadOptions options = options_from(switches);
  const auto file = std::make_shared<CopyingSource>(input);
  const OtherSources others{[&](const std::string&, uint32_t) { return file; },
                            [&](int64_t size) { return std::make_shared<GzipSource>(file, size, pool()); }};
  fetch_samples(options, switches, {0, first, count},
                [&](Fetch& fetch, const Fetch::Shortcut& shortcut) { fetch.read(*file, layout, others, shortcut); });
}

}  // namespace dlio::fuzz
