#include "engine/fetch.h"

#include <algorithm>
#include <cmath>

#include "engine/codecs/chunk_filters.h"
#include "engine/codecs/npy.h"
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

void Fetch::read(Source& file, const Layout& layout, const Shortcut& shortcut) {
  if (layout.kind == Layout::kArray) return read_array(file, layout.array(), shortcut);
  read_records(file, layout.records(), shortcut);
}

void Fetch::read_unindexed(Source& file, int64_t transfer_bytes, const Shortcut& shortcut) {
  if (options_.parser == ReadOptions::kTfRecord) {
    const int64_t offsets[] = {0, file.size()};
    RecordLayout layout;
    layout.framing = RecordLayout::kTfRecord;
    layout.offsets = {offsets, 2};
    return read_records(file, layout, shortcut);
  }
  if (!options_.decode) return skim(file, {{0, file.size()}}, shortcut);
  if (options_.parser == ReadOptions::kImage) {
    const Extent content = file.read(0, file.size());
    loaded.owners.push_back(content.owner);
    return add_bytes(content.bytes, true);
  }
  // A small file takes one request, not one for each of its headers.
  std::optional<MemorySource> whole;
  Source& source = file.size() <= transfer_bytes ? whole.emplace(file.read(0, file.size())) : file;
  const bool zipped = options_.parser == ReadOptions::kNpz;
  ArrayLayout layout = zipped ? describe_npz(source, options_.key, options_.checksum) : describe_npy(source);
  if (options_.sample_axis) set_single_sample_axis(layout, *options_.sample_axis);
  if (zipped && options_.label_key) loaded.block_labels = {read_npz_label(source)};
  read_array(source, std::move(layout), shortcut);
}

int64_t Fetch::read_npz_label(Source& file) {
  const ChunkedRead chunks(describe_npz(file, *options_.label_key, options_.checksum), 0, 1);
  const int64_t count = chunks.region_bytes() / chunks.dtype().size;
  if (count != 1) fail("its array ", *options_.label_key, " holds ", count, " labels for one sample");
  Buffer owner;
  const Array labels = chunks.assemble(file.read_ranges(chunks.ranges()), pool_, owner);
  int64_t label;
  convert({labels.data, labels.dtype, {}, {}}, nullptr, kInt64, reinterpret_cast<uint8_t*>(&label), {});
  if (labels.dtype.kind != 'i') check_whole_number(*options_.label_key, labels);
  return label;
}

void Fetch::read_array(Source& file, ArrayLayout layout, const Shortcut& shortcut) {
  ChunkedRead chunks(std::move(layout), span_.first, span_.count);
  if (!options_.decode) return skim(file, chunks.ranges(), shortcut);
  if (uint8_t* slots = chunks.is_verbatim() ? take_slots(chunks, shortcut) : nullptr) {
    return file.read_into(chunks.ranges()[0].offset, chunks.ranges()[0].size, slots);
  }
  std::vector<Extent> stored = file.read_ranges(chunks.ranges());
  if (chunks.needs_decoding()) {
    packed_ = std::make_unique<Packed>(Packed{std::move(chunks), std::move(stored)});
  } else {
    loaded.block = chunks.assemble(stored, pool_, loaded.owners.emplace_back());
  }
}

void Fetch::unpack(const Shortcut& shortcut) {
  const std::unique_ptr<Packed> packed = std::move(packed_);
  const auto& [chunks, stored] = *packed;
  if (uint8_t* slots = chunks.can_assemble_in_place() ? take_slots(chunks, shortcut) : nullptr) {
    return chunks.assemble_into(stored, pool_, slots);
  }
  loaded.block = chunks.assemble(stored, pool_, loaded.owners.emplace_back());
}

// Uses the batch's own memory as the block where the stream offers it, which saves a copy.
uint8_t* Fetch::take_slots(const ChunkedRead& chunks, const Shortcut& shortcut) {
  Shape shape = chunks.sample_shape();
  uint8_t* slots = shortcut(chunks.dtype(), shape);
  if (!slots) return nullptr;
  shape.insert(shape.begin(), span_.count);
  loaded.block = Array::dense(slots, chunks.dtype(), shape);
  loaded.in_batch = true;
  return slots;
}

void Fetch::read_records(Source& file, const RecordLayout& layout, const Shortcut& shortcut) {
  const RecordRead records(layout, span_.first, span_.count);
  const bool framed = layout.framing == RecordLayout::kTfRecord;
  if (!options_.decode && !(framed && options_.checksum)) return skim(file, records.ranges(), shortcut);
  const std::vector<Extent> stored = file.read_ranges(records.ranges());
  for (const Extent& extent : stored) loaded.owners.push_back(extent.owner);
  // Checksums are far quicker here, while the bytes are in this core's cache, than on a decode thread.
  for (int64_t i = 0; i < span_.count; ++i) {
    try {
      framed ? add_tfrecord(records.record(i, stored)) : add_bare_record(records.record(i, stored), layout);
    } catch (const DataError&) {
      loaded.items.push_back({{}, std::nullopt, std::current_exception()});
    }
  }
  if (!options_.decode) keep_heads_only();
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

// Frees the transfer's buffer for the next read, which then finds it in the cache.
void Fetch::keep_heads_only() {
  const Buffer heads = pool_.take(span_.count * options_.head_bytes);
  uint8_t* to = heads->data();
  for (Item& item : loaded.items) {
    if (item.error) continue;
    const Bytes head{to, std::min(item.sample.array.bytes(), options_.head_bytes)};
    to = std::copy_n(item.sample.array.data, head.size, to);
    item.sample.array = flat(head);
  }
  loaded.owners = {heads};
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
