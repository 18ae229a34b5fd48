#include "engine/codecs/tiff.h"

#include <algorithm>
#include <map>

#include "engine/limits.h"

namespace dlio {
namespace {

enum Tag {
  kSubfileType = 254,
  kOldSubfileType = 255,
  kWidth = 256,
  kHeight = 257,
  kBits = 258,
  kCompression = 259,
  kPhotometric = 262,
  kFillOrder = 266,
  kDescription = 270,
  kStripOffsets = 273,
  kChannels = 277,
  kStripRows = 278,
  kStripSizes = 279,
  kPlanar = 284,
  kPredictor = 317,
  kTileWidth = 322,
  kTileHeight = 323,
  kTileOffsets = 324,
  kTileSizes = 325,
  kSampleFormat = 339,
  kDepth = 32997,
  kMetaMorphPlanes = 33629,
};

struct Codec {
  std::vector<Filter> filters;
  int64_t most_growth;  // how many bytes one stored byte can stand for
  bool takes_predictor;
};

// By the Compression tag. dlio_imagepipe/readers/tiff/pages.py has the same.
const std::map<int64_t, Codec> kCodecs{{1, {{}, 1, false}},
                                       {5, {{Filter::kLzw}, 2560, true}},
                                       {8, {{Filter::kZlib}, kMaxDeflateRatio, true}},
                                       {32773, {{Filter::kPackBits}, 64, false}},
                                       {32946, {{Filter::kZlib}, kMaxDeflateRatio, true}},
                                       {50000, {{Filter::kZstd}, 32768, true}}};

void require(bool is_plain) {
  if (!is_plain) fail("it is no plain TIFF file of one page");
}

// The tags of a file's only page.
class Directory {
 public:
  explicit Directory(Source& file) : file_(file) {
    const Extent head = file.read(0, 16);
    big_endian = starts_with(head.bytes, "MM");
    const int64_t version = number(head.bytes, 2, 2);
    require((big_endian || starts_with(head.bytes, "II")) && (version == 42 || version == 43));
    word_ = version == 42 ? 4 : 8;
    const int64_t start = number(head.bytes, word_, word_), count_bytes = word_ == 4 ? 2 : 8, step = 4 + 2 * word_;
    const int64_t count = number(read(start, count_bytes).bytes, 0, count_bytes);
    require(count <= 4096);
    entries_ = read(start + count_bytes, count * step + word_);
    require(number(entries_.bytes, count * step, word_) == 0);
    for (int64_t at = 0; at < count * step; at += step) {
      tags_.emplace(number(entries_.bytes, at, 2), entries_.bytes.slice(at, step));
    }
  }

  bool has(Tag tag) const { return tags_.count(tag); }

  std::vector<int64_t> numbers(Tag tag) const {
    require(has(tag));
    const int64_t type = number(tags_.at(tag), 2, 2), width = type == 3 ? 2 : type == 4 ? 4 : 8;
    require(type == 3 || type == 4 || type == 16);
    const Extent stored = value(tag, width);
    std::vector<int64_t> values(stored.bytes.size / width);
    for (size_t i = 0; i < values.size(); ++i) values[i] = number(stored.bytes, i * width, width);
    return values;
  }

  // A tag may repeat its value for each channel.
  int64_t get(Tag tag, int64_t otherwise) const {
    if (!has(tag)) return otherwise;
    const std::vector<int64_t> values = numbers(tag);
    require(!values.empty() && std::equal(values.begin() + 1, values.end(), values.begin()));
    return values[0];
  }

  // ImageJ and tifffile may store further pages without tags.
  bool describes_more_pages() const {
    if (!has(kDescription)) return false;
    const Extent stored = value(kDescription, 1);
    const auto says = [&](const char* words) { return as_text(stored.bytes).find(words) != std::string_view::npos; };
    return (says("images=") && !says("images=1\n")) || says("\"truncated\"");
  }

  bool big_endian;

 private:
  int64_t number(Bytes bytes, int64_t at, int width) const {
    bytes = bytes.slice(at, width);
    uint64_t value = 0;
    for (int i = 0; i < width; ++i) value = value << 8 | bytes[big_endian ? i : width - 1 - i];
    require(value < uint64_t{1} << 56);  // so that sums cannot overflow
    return value;
  }

  Extent read(int64_t offset, int64_t size) const {
    require(offset + size <= file_.size());
    return file_.read(offset, size);
  }

  Extent value(Tag tag, int width) const {
    const Bytes entry = tags_.at(tag);
    const int64_t size = number(entry, 4, word_) * width;
    return size <= word_ ? Extent{entry.slice(4 + word_, size), {}} : read(number(entry, 4 + word_, word_), size);
  }

  Source& file_;
  int word_;  // the bytes of an offset
  Extent entries_;
  std::map<int64_t, Bytes> tags_;
};

}  // namespace

ArrayLayout describe_tiff(Source& file) {
  const Directory page(file);
  const int64_t height = page.get(kHeight, 0), width = page.get(kWidth, 0), channels = page.get(kChannels, 1);
  const int64_t bits = page.get(kBits, 1), format = page.get(kSampleFormat, 1), compression = page.get(kCompression, 1);
  const int64_t photometric = page.get(kPhotometric, 0), predictor = page.get(kPredictor, 1);
  const bool tiled = page.has(kTileWidth);
  require(kCodecs.count(compression));
  const Codec& codec = kCodecs.at(compression);
  require(predictor == 1 || (codec.takes_predictor && predictor == (format == 3 ? 3 : 2)));
  require(format >= 1 && format <= 3 && (bits == 16 || bits == 32 || bits == 64 || (bits == 8 && format != 3)));
  require(photometric <= 3 && (channels > 1 ? page.get(kPlanar, 1) == 1 : channels == 1 && photometric != 2));
  for (Tag tag : {kFillOrder, kDepth, kOldSubfileType}) require(page.get(tag, 1) == 1);
  require((page.get(kSubfileType, 0) & ~2) == 0 && !page.has(kMetaMorphPlanes) && !page.describes_more_pages());

  ArrayLayout layout;
  layout.dtype = numeric_dtype("uif"[format - 1], bits / 8);
  layout.swapped = page.big_endian && bits > 8;
  if (predictor != 1)
    layout.filters = {Filter(format == 3 ? Filter::kFloatDifferences : Filter::kDifferences, channels > 1)};
  layout.filters.insert(layout.filters.end(), codec.filters.begin(), codec.filters.end());
  layout.shape = {height, width, channels};
  layout.chunk_shape = {tiled ? page.get(kTileHeight, 0) : std::min(page.get(kStripRows, height), height),
                        page.get(kTileWidth, width), channels};
  const int64_t page_bytes = checked_extent(byte_count(layout.shape, bits / 8));
  require(page_bytes > 0 && checked_extent(byte_count(layout.chunk_shape, bits / 8)) > 0);

  const std::vector<int64_t> offsets = page.numbers(tiled ? kTileOffsets : kStripOffsets);
  const std::vector<int64_t> sizes = page.numbers(tiled ? kTileSizes : kStripSizes);
  require(int64_t(offsets.size()) == byte_count(layout.grid(), 1) && sizes.size() == offsets.size());
  std::vector<int64_t> table;
  bool is_one_range = compression == 1 && !tiled;
  int64_t stored = 0;
  for (size_t i = 0; i < offsets.size(); ++i) {
    require(offsets[i] > 0 && sizes[i] > 0 && offsets[i] + sizes[i] <= file.size());
    is_one_range &= offsets[i] == offsets[0] + stored;
    stored = checked_extent(stored + sizes[i]);
    table.insert(table.end(), {offsets[i], sizes[i], !tiled && i + 1 == offsets.size() ? kShortChunk : 0});
  }
  require(page_bytes <= stored * codec.most_growth);
  if (is_one_range && stored == page_bytes) {
    layout.chunk_shape = layout.shape;
    layout.only_chunk = {offsets[0], page_bytes};
  } else {
    layout.owner = std::make_shared<const std::vector<int64_t>>(std::move(table));
    layout.chunk_table = {layout.owner->data(), int64_t(layout.owner->size())};
  }
  if (channels == 1) layout.shape.pop_back(), layout.chunk_shape.pop_back();
  return layout;
}

}  // namespace dlio
