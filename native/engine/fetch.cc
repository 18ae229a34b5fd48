#include "engine/fetch.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/codecs/chunk_filters.h"
#include "engine/codecs/gzip.h"
#include "engine/codecs/hdf5.h"
#include "engine/codecs/linked.h"
#include "engine/codecs/npy.h"
#include "engine/codecs/tiff.h"
#include "engine/limits.h"
#include "engine/transforms/convert.h"

namespace dlio {
namespace {

Array flat(Bytes bytes) { return Array::dense(bytes.data, kUint8, {bytes.size}); }

void check_whole_number(const std::string& key, const Array& label) {
  double value;
  convert({label.data, label.dtype, {}, {}}, nullptr, kFloat64, reinterpret_cast<uint8_t*>(&value), {});
  if (value == std::trunc(value) && std::abs(value) < 0x1p63) return;
  fail("it has the label ", value, " in '", key, "'. Labels are whole numbers: name another array with label_key");
}

}  // namespace

Item Loaded::item(int64_t index) const {
  if (!block) return items.at(index);
  return {{block->item(index)}, block_labels.empty() ? std::nullopt : std::optional(block_labels.at(index)), nullptr};
}

void Loaded::add_copy(Sample sample, std::optional<int64_t> label, Pool& pool) {
  owners.push_back(pool.take(sample.array.bytes()));
  copy(sample.array, owners.back()->data());
  sample.array = Array::dense(owners.back()->data(), sample.array.dtype, sample.array.shape);
  items.push_back({std::move(sample), label, nullptr});
}

int64_t Loaded::held_bytes() const {
  int64_t bytes = 0;
  for (const Buffer& owner : owners) bytes += owner ? owner->size() : 0;
  return bytes;
}

void Fetch::read(Source& file, const Layout& layout, const OtherSources& others, const Shortcut& shortcut) {
  if (layout.kind == Layout::kArray) return read_array(file, {layout.array(), span_.first, span_.count}, shortcut);
  if (layout.kind == Layout::kLinked) return read_linked(layout.linked(), others, shortcut);
  if (layout.kind == Layout::kGzipRecords) return read_gzip_records(file, layout, others, shortcut);
  if (layout.kind == Layout::kGroups) return skim(file, layout.groups().ranges(span_.first, span_.count), shortcut);
  read_records(file, layout.records(), shortcut);
}

bool Fetch::read_unindexed(Source& file, int64_t transfer_bytes, const Shortcut& shortcut) {
  if (options_.parser == ReadOptions::kTfRecord) {
    read_only_record(file, shortcut);
  } else if (!options_.decode) {
    skim(file, {{0, file.size()}}, shortcut);
  } else if (options_.parser == ReadOptions::kImage) {
    const Extent content = file.read(0, file.size());
    loaded.owners.push_back(content.owner);
    add_bytes(content.bytes, true);
  } else {
    // A small file takes one request, not one for each of its headers, unless other arrays would come with it.
    std::optional<MemorySource> whole;
    const bool in_one_read = options_.sample_fills_file && file.size() <= transfer_bytes;
    Source& source = in_one_read ? whole.emplace(file.read(0, file.size())) : file;
    if (options_.parser == ReadOptions::kHdf5) return read_hdf5(source, shortcut);
    if (options_.parser == ReadOptions::kTiff) return read_tiff(source, shortcut);
    const bool zipped = options_.parser == ReadOptions::kNpz;
    ArrayLayout layout = zipped ? describe_npz(source, options_.key, options_.checksum) : describe_npy(source);
    if (options_.sample_axis) set_single_sample_axis(layout, *options_.sample_axis);
    if (zipped && options_.label_key) {
      loaded.block_labels = {read_label(source, describe_npz(source, *options_.label_key, options_.checksum))};
    }
    read_array(source, {std::move(layout), 0, 1}, shortcut);
  }
  return true;
}

// Whatever is unusual or wrong in the file's structure is for HDF5 to judge.
bool Fetch::read_hdf5(Source& file, const Shortcut& shortcut) {
  ArrayLayout layout;
  try {
    Hdf5File parsed(file);
    layout = parsed.describe(options_.key);
    if (options_.sample_axis) set_single_sample_axis(layout, *options_.sample_axis);
    if (options_.label_key) loaded.block_labels = {read_label(parsed, parsed.describe(*options_.label_key))};
  } catch (const DataError&) {
    return false;
  }
  read_array(file, {std::move(layout), 0, 1}, shortcut);
  return true;
}

bool Fetch::read_tiff(Source& file, const Shortcut& shortcut) {
  ArrayLayout layout;
  try {
    layout = describe_tiff(file);
  } catch (const DataError&) {
    return false;
  }
  read_array(file, {std::move(layout), 0, 1}, shortcut);
  return true;
}

int64_t Fetch::read_label(Source& file, ArrayLayout layout) {
  const ChunkedRead chunks(std::move(layout), 0, 1);
  const int64_t count = chunks.region_bytes() / chunks.dtype().size;
  if (count != 1) fail("its array ", *options_.label_key, " holds ", count, " labels for one sample");
  Buffer owner;
  const Array labels = chunks.assemble(file.read_ranges(chunks.ranges()), pool_, owner);
  int64_t label;
  convert({labels.data, labels.dtype, {}, {}}, nullptr, kInt64, reinterpret_cast<uint8_t*>(&label), {});
  if (labels.dtype.kind != 'i') check_whole_number(*options_.label_key, labels);
  return label;
}

void Fetch::read_array(Source& file, ChunkedRead chunks, const Shortcut& shortcut) {
  if (!options_.decode) return skim(file, chunks.ranges(), shortcut);
  if (uint8_t* slots = chunks.is_verbatim() ? take_slots(chunks.dtype(), chunks.sample_shape(), shortcut) : nullptr) {
    return file.read_into(chunks.ranges()[0].offset, chunks.ranges()[0].size, slots);
  }
  std::vector<Extent> stored = file.read_ranges(chunks.ranges());
  if (!chunks.needs_decoding()) {
    loaded.block = chunks.assemble(stored, pool_, loaded.owners.emplace_back());
    return;
  }
  unpack_ = [this, chunks = std::move(chunks), stored = std::move(stored)](const Shortcut& later) {
    uint8_t* slots =
        chunks.can_assemble_in_place() ? take_slots(chunks.dtype(), chunks.sample_shape(), later) : nullptr;
    if (slots) return chunks.assemble_into(stored, pool_, slots);
    loaded.block = chunks.assemble(stored, pool_, loaded.owners.emplace_back());
  };
}

void Fetch::read_linked(const LinkedLayout& layout, const OtherSources& others, const Shortcut& shortcut) {
  LinkedRead linked(layout, span_.first, span_.count);
  if (!options_.decode && linked.pieces.empty()) {
    MemorySource nothing({});
    return skim(nothing, {}, shortcut);
  }
  for (LinkedRead::Piece& piece : linked.pieces) {
    naming_linked_file(piece.part.path, [&] {
      const std::shared_ptr<Source> file = others.linked(piece.part.path, piece.part.stamp);
      if (options_.decode ? linked.is_one_array() : &piece == &linked.pieces[0]) {
        read_array(*file, std::move(piece.chunks), shortcut);
      } else if (options_.decode) {
        piece.stored = file->read_ranges(piece.chunks.ranges());
      } else {
        file->skim_ranges(piece.chunks.ranges(), 0, nullptr);
      }
    });
  }
  if (!options_.decode) return;
  if (!linked.is_one_array()) {
    unpack_ = [this, linked = std::move(linked)](const Shortcut& later) {
      uint8_t* to = take_slots(linked.dtype(), linked.sample_shape(), later);
      if (!to) to = loaded.owners.emplace_back(pool_.take(linked.bytes()))->data();
      loaded.block = linked.assemble_into(pool_, to);
    };
  } else if (unpack_) {
    unpack_ = [path = linked.pieces[0].part.path, inner = std::move(unpack_)](const Shortcut& later) {
      naming_linked_file(path, [&] { inner(later); });
    };
  }
}

void Fetch::unpack(const Shortcut& shortcut) { std::exchange(unpack_, nullptr)(shortcut); }

// Uses the batch's own memory as the block where the stream offers it, which saves a copy.
uint8_t* Fetch::take_slots(DType dtype, Shape shape, const Shortcut& shortcut) {
  uint8_t* slots = shortcut(dtype, shape);
  if (!slots) return nullptr;
  shape.insert(shape.begin(), span_.count);
  loaded.block = Array::dense(slots, dtype, shape);
  loaded.in_batch = true;
  return slots;
}

// A file that is needed whole is inflated at once on a decode thread, which is quicker. Otherwise the read thread
// inflates as it reads, and holds no more than the span.
void Fetch::read_gzip_records(Source& file, const Layout& layout, const OtherSources& others,
                              const Shortcut& shortcut) {
  const RecordLayout records = layout.records();
  const int64_t size = records.offsets.slice(layout.count, 1)[0];
  if (span_.count < layout.count || !(options_.decode || options_.checksum)) {
    return read_records(*others.inflated(size), records, shortcut);
  }
  check_inflatable(file.size(), size);
  unpack_ = [this, layout, size, stored = file.read(0, file.size())](const Shortcut& later) {
    const Buffer buffer = pool_.take(size);
    MemorySource inflated({{buffer->data(), inflate_gzip(stored.bytes, buffer->data(), size)}, buffer});
    read_records(inflated, layout.records(), later);
  };
}

void Fetch::read_only_record(Source& file, const Shortcut& shortcut) {
  if (!options_.decode && !options_.checksum) return skim(file, {{0, file.size()}}, shortcut);
  const auto add = [this](const Extent& frame) {
    if (!options_.decode) return keep_heads({unframe_record(frame.bytes, options_.checksum)});
    loaded.owners.push_back(frame.owner);
    add_tfrecord(frame.bytes);
  };
  const Extent stored = file.read(0, file.size());
  if (!is_gzip(stored.bytes) || starts_with_frame(stored.bytes)) return add(stored);
  unpack_ = [this, add, stored](const Shortcut&) {
    MemorySource source(stored);
    uint8_t head[kFrameHeadBytes];
    const Bytes start{head, GzipCursor().inflate(source, head, sizeof head)};
    if (!starts_with_frame(start)) fail("a record's length fails its checksum");
    check_inflatable(stored.bytes.size, little_endian<int64_t>(start, 0));
    const int64_t room = little_endian<int64_t>(start, 0) + kFrameHeadBytes + kFrameTailBytes + 1;  // to notice more
    const Buffer buffer = pool_.take(room);
    add({{buffer->data(), GzipCursor().inflate(source, buffer->data(), room)}, buffer});
  };
}

void Fetch::read_records(Source& file, const RecordLayout& layout, const Shortcut& shortcut) {
  const RecordRead records(layout, span_.first, span_.count);
  const bool framed = layout.framing == RecordLayout::kTfRecord;
  if (!options_.decode && !(framed && options_.checksum)) return skim(file, records.ranges(), shortcut);
  const std::vector<Extent> stored = file.read_ranges(records.ranges());
  // Checksums are far quicker here, while the bytes are in this core's cache, than on a decode thread.
  if (!options_.decode) {
    try {
      std::vector<Bytes> checked(span_.count);
      for (int64_t i = 0; i < span_.count; ++i) checked[i] = unframe_record(records.record(i, stored), true);
      return keep_heads(checked);
    } catch (const DataError&) {  // the loop below gives each damaged record its own error
    }
  }
  for (const Extent& extent : stored) loaded.owners.push_back(extent.owner);
  for (int64_t i = 0; i < span_.count; ++i) {
    try {
      framed ? add_tfrecord(records.record(i, stored)) : add_bare_record(records.record(i, stored), layout);
    } catch (const DataError&) {
      loaded.items.push_back({{}, std::nullopt, std::current_exception()});
    }
  }
}

void Fetch::add_bare_record(Bytes record, const RecordLayout& layout) {
  if (!layout.dtype) return add_bytes(record, true);
  Sample sample{as_array(record, *layout.dtype, layout.shape)};
  if (!layout.swapped) return loaded.items.push_back({std::move(sample), std::nullopt, nullptr});
  loaded.add_copy(std::move(sample), std::nullopt, pool_);  // not in place, since records may overlap
  swap_byte_order(loaded.owners.back()->data(), record.size, *layout.dtype);
}

void Fetch::add_tfrecord(Bytes frame) {
  const Bytes record = unframe_record(frame, options_.checksum);
  if (!options_.decode) return add_bytes(record, false);
  ExampleSample parsed = parse_example(record, options_);
  if (!parsed.owner.empty()) return loaded.add_copy({std::move(parsed.array)}, parsed.label, pool_);
  loaded.items.push_back({{std::move(parsed.array), options_.encoded}, parsed.label, nullptr});
}

// Only the records' first bytes are kept. That frees the transfer's buffer for the next read, which finds it in the
// cache.
void Fetch::keep_heads(const std::vector<Bytes>& records) {
  int64_t width = 0;
  for (const Bytes record : records) width = std::max(width, std::min(record.size, options_.head_bytes));
  uint8_t* to = loaded.owners.emplace_back(pool_.take(span_.count * width))->data();
  loaded.block = Array::dense(to, kUint8, {span_.count, width});
  for (const Bytes record : records) {
    const int64_t kept = std::min(record.size, width);
    to = std::fill_n(std::copy_n(record.data, kept, to), width - kept, 0);
  }
}

// Fetches every byte without decoding. Each sample gets an equal share of the first bytes, in place of its values.
void Fetch::skim(Source& file, const std::vector<ByteRange>& ranges, const Shortcut& shortcut) {
  const int64_t share = ranges.empty() ? 0 : std::min(options_.head_bytes, ranges[0].size / span_.count);
  uint8_t* heads = span_.count == 1 ? shortcut(kUint8, {options_.handed_bytes}) : nullptr;
  loaded.in_batch = heads != nullptr;
  if (loaded.in_batch) {
    std::fill(heads + share, heads + options_.head_bytes, 0);
  } else {
    heads = loaded.owners.emplace_back(pool_.take(checked_extent(span_.count * share)))->data();
    loaded.block = Array::dense(heads, kUint8, {span_.count, share});
  }
  file.skim_ranges(ranges, span_.count * share, heads);
}

void Fetch::add_bytes(Bytes bytes, bool encoded) { loaded.items.push_back({{flat(bytes), encoded}, {}, nullptr}); }

}  // namespace dlio
